//! The memory that all of a project's instances share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::pool::PoolState;
use super::{Context, Pool};
use crate::config::size;
use crate::engine::Shortage;
use crate::telemetry::{Condition, Kind};

/// While memory is short, how often to look for an instance that has become idle.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Budget {
    limit: AtomicU64,
    held: AtomicU64,
    /// Whether any pool would use memory that came free.
    is_wanted: AtomicBool,
    changed: Notify,
}

/// A pool's entry in the budget.
#[derive(Default)]
pub(super) struct Share {
    held: u64,
    shortage: Option<Shortage>,
    last_complaint: Option<Instant>,
}

impl Budget {
    pub(super) fn new(limit: Option<u64>) -> Self {
        let budget = Self { limit: 0.into(), held: 0.into(), is_wanted: false.into(), changed: Notify::new() };
        budget.set_limit(limit);
        budget
    }

    /// With no limit given, four fifths of the machine.
    pub(super) fn set_limit(&self, limit: Option<u64>) {
        let limit = limit.unwrap_or_else(|| crate::sys::usage::machine_memory() / 5 * 4);
        if self.limit.swap(limit, Relaxed) != limit {
            self.changed.notify_one();
        }
    }

    pub(super) fn room(&self) -> u64 {
        self.limit.load(Relaxed).saturating_sub(self.held.load(Relaxed))
    }

    /// After the pool's instances or their sizes have changed.
    pub(super) fn recount(&self, pool: &Pool, state: &mut PoolState) {
        let held = if pool.is_budgeted() { state.engine.memory_held().0 } else { 0 };
        let before = std::mem::replace(&mut state.share.held, held);
        self.held.fetch_add(held.wrapping_sub(before), Relaxed);
        if self.room() == 0 || (held < before && self.is_wanted.load(Relaxed)) {
            self.changed.notify_one();
        }
    }

    pub(super) fn note_shortage(&self, state: &mut PoolState) {
        let shortage = state.engine.shortage();
        if shortage.is_none() && state.share.last_complaint.take().is_some() {
            state.trouble.clear(Condition::StartFailed);
        }
        if std::mem::replace(&mut state.share.shortage, shortage) < shortage {
            self.changed.notify_one();
        }
    }

    /// Evicts what is unused when memory is short, and tells pools when there is room again.
    pub async fn enforce(&self, context: &Context) {
        loop {
            let pools: Vec<_> = context.pools().into_iter().filter(|pool| pool.is_budgeted()).collect();
            let short: Vec<_> =
                pools.iter().filter_map(|pool| Some((pool, pool.state.lock().share.shortage?))).collect();
            self.is_wanted.store(!short.is_empty(), Relaxed);
            let needed = short
                .iter()
                .filter_map(|(_, shortage)| if let Shortage::ScaleOut(bytes) = shortage { Some(*bytes) } else { None })
                .max();
            while self.lacks(needed.unwrap_or(0), &pools) && evict_one(&pools) {}
            for (pool, _) in short {
                pool.update(|state, now| state.engine.tick(now));
                if needed.is_some_and(|needed| self.lacks(needed, &pools)) {
                    self.complain(pool);
                }
            }
            drop(pools);
            if needed.is_some() || self.room() == 0 {
                let _ = tokio::time::timeout(RETRY_INTERVAL, self.changed.notified()).await;
            } else {
                self.changed.notified().await;
            }
        }
    }

    /// Whether there would be no room for `bytes`, even once the instances that are leaving have left.
    fn lacks(&self, bytes: u64, pools: &[Arc<Pool>]) -> bool {
        let staying =
            pools.iter().map(|pool| pool.state.lock().engine.memory_held()).map(|(held, leaving)| held - leaving);
        staying.sum::<u64>() + bytes >= self.limit.load(Relaxed)
    }

    fn complain(&self, pool: &Pool) {
        let state = &mut *pool.state.lock();
        let share = &mut state.share;
        if matches!(share.shortage, Some(Shortage::ScaleOut(_)))
            && share.last_complaint.is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL)
        {
            share.last_complaint = Some(Instant::now());
            let (held, limit) = (size::show(self.held.load(Relaxed)), size::show(self.limit.load(Relaxed)));
            let message =
                format!("scale-out is held back: instances hold {held} of memory_budget ({limit}), and none is idle");
            pool.note(Kind::Held, &message);
            pool.raise(state, Condition::StartFailed, &message);
        }
    }
}

fn evict_one(pools: &[Arc<Pool>]) -> bool {
    let candidates = pools.iter().filter_map(|pool| Some((pool.state.lock().engine.evictable(pool.now())?, pool)));
    let chosen = candidates.min_by_key(|(rank, _)| *rank);
    chosen.is_some_and(|(chosen, pool)| pool.update(|state, now| state.engine.evict(now, chosen)))
}
