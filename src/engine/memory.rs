//! A pool's part in the project's memory budget.

use std::time::Duration;

use super::{Engine, Instance, InstanceId, RetireReason, StartReason, State, Time};

/// An instance that is only between two requests is not idle enough to evict.
const EVICTABLE_AFTER: Duration = Duration::from_secs(1);

/// What the budget kept a pool from doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    /// Filling the reserve, which is worth no eviction.
    Standby,
    /// Starting an instance that needs this many bytes.
    ScaleOut(u64),
}

/// Sorts with the first to evict first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Evictable {
    pub is_awake: bool,
    longest_idle_first: std::cmp::Reverse<Duration>,
    id: InstanceId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryHeld {
    /// The bytes that the instances hold, or soon will.
    pub held: u64,
    /// The part of `held` that is about to be freed.
    pub leaving: u64,
}

#[derive(Debug)]
pub(super) struct Memory {
    /// Bytes of the budget that are free.
    room: u64,
    /// What a new instance is expected to take.
    typical: u64,
    pub shortage: Option<Shortage>,
}

impl Default for Memory {
    fn default() -> Self {
        Self { room: u64::MAX, typical: 0, shortage: None }
    }
}

impl Memory {
    /// An instance that is still starting has yet to reach its size.
    pub fn observe(&mut self, bytes: u64, is_ready: bool) {
        self.typical = bytes.max(if is_ready { self.typical.midpoint(bytes) } else { self.typical });
    }
}

impl Engine {
    /// Takes effect at the next event.
    pub fn set_memory_room(&mut self, bytes: u64) {
        self.memory.room = bytes;
    }

    pub fn shortage(&self) -> Option<Shortage> {
        self.memory.shortage
    }

    pub fn memory_held(&self) -> MemoryHeld {
        let size = |instance: &Instance| {
            let measured = instance.usage.map_or(0, |usage| usage.memory);
            if instance.is_sized { measured } else { measured.max(self.memory.typical) }
        };
        let leaving = self.instances.iter().filter(|instance| instance.state.is_leaving());
        MemoryHeld { held: self.instances.iter().map(size).sum(), leaving: leaving.map(size).sum() }
    }

    /// Whether the budget allows one more instance. It always allows a version's first.
    pub(super) fn claim_memory(&mut self, reason: StartReason) -> bool {
        let is_first = self.active() == 0;
        let Memory { room, typical, shortage } = &mut self.memory;
        let lacking = match reason {
            // With room for one alone, it would be evicted and refilled by turns.
            StartReason::Standby(_) => (*room <= *typical * 2).then_some(Shortage::Standby),
            _ => (!is_first && *room <= *typical).then_some(Shortage::ScaleOut(*typical)),
        };
        *shortage = lacking.max(*shortage);
        if lacking.is_none() {
            *room = room.saturating_sub(*typical);
        }
        lacking.is_none()
    }

    pub fn evictable(&self, now: Time) -> Option<Evictable> {
        let has_spare = self.active() > self.minimum().max(self.wanted);
        let can_go = |instance: &&Instance| {
            instance.state == State::Frozen
                || (has_spare && instance.is_idle() && now - instance.last_active >= EVICTABLE_AFTER)
        };
        let rank = |instance: &Instance| Evictable {
            is_awake: instance.is_serving(),
            longest_idle_first: std::cmp::Reverse(now - instance.last_active),
            id: instance.id,
        };
        self.instances.iter().filter(can_go).map(rank).min()
    }

    /// Returns whether it did: a request may have come since the choice was made.
    pub fn evict(&mut self, now: Time, chosen: Evictable) -> bool {
        let still_unused =
            self.evictable(now).filter(|current| current.id == chosen.id).and_then(|_| self.index_of(chosen.id));
        if let Some(index) = still_unused {
            self.retire(now, index, RetireReason::Evicted);
            // The memory is for whoever lacked it, not for a refill.
            self.refill_after = self.refill_after.map(|_| now + EVICTABLE_AFTER);
            self.tick(now);
        }
        still_unused.is_some()
    }
}
