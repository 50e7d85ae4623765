//! What latency says about where requests really wait.
//!
//! By Little's law, requests in flight over their latency is throughput. If that stays flat as an
//! instance is given more at once, the app has a queue of its own. If it stays flat as more
//! instances work, they share a limit, and another would not help.

use std::time::Duration;

use super::{Load, Outbox, ceil};
use crate::engine::{Notice, Slot, Time};

const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// Evidence older than this is dropped, so every finding is put to the test again.
const MEMORY: Duration = Duration::from_secs(60);
/// Answers that it takes to accuse a level of concurrency.
const ENOUGH: f64 = 20.0;
/// A rise in latency below this, in seconds, harms nobody.
const NOTABLE_RISE: f64 = 0.02;
/// So many latencies with no request ending, and the pool has stalled.
const STALLED: f64 = 4.0;
/// One band for each doubling.
const BANDS: usize = 11;

/// The app, as the policy should think of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct AppModel {
    /// How many requests it really serves at once, and how long one takes then, where that is not its slots.
    pub hidden_queue: Option<(u32, f64)>,
    /// More instances than this would add nothing.
    pub ceiling: Option<u32>,
}

/// Moving means over the answers whose concurrency fell in one band.
#[derive(Clone, Copy, Debug, Default)]
struct Band {
    answers: f64,
    concurrency: f64,
    latency: f64,
    last: Time,
}

impl Band {
    fn add(&mut self, now: Time, concurrency: u32, latency: f64) {
        self.answers = if now - self.last > MEMORY { 1.0 } else { (self.answers + 1.0).min(200.0) };
        let weight = 1.0 / self.answers;
        self.concurrency += (f64::from(concurrency) - self.concurrency) * weight;
        self.latency += (latency - self.latency) * weight;
        self.last = now;
    }

    fn throughput(&self) -> f64 {
        self.concurrency / self.latency
    }

    /// Whether `self` is slower than `base` beyond what chance would make of so few answers.
    fn is_slower_than(&self, base: &Self) -> bool {
        let doubt = 1.0 + 2.5 * (1.0 / base.answers + 1.0 / self.answers).sqrt();
        self.answers >= ENOUGH
            && self.latency > base.latency * 1.4 * doubt
            && self.latency - base.latency > NOTABLE_RISE
    }
}

#[derive(Default)]
pub(super) struct Bottleneck {
    /// By how many requests the instance had, and by how many instances were at work.
    by_requests: [Band; BANDS],
    by_instances: [Band; BANDS],
    model: AppModel,
    ceiling_set: Time,
    reviewed: Time,
    /// Answers and their seconds from arrival, since the last review.
    window: (u32, f64),
    /// The last window's mean, and how many instances served then.
    latency: Option<(Duration, u32)>,
}

impl Bottleneck {
    pub fn model(&self) -> AppModel {
        self.model
    }

    pub fn answered(&mut self, now: Time, slot: &Slot) {
        let (concurrency, latency) = (slot.concurrency, now.seconds_since(slot.granted));
        let band = |count: u32| (count.ilog2() as usize).min(BANDS - 1);
        self.by_requests[band(concurrency.on_instance)].add(now, concurrency.on_instance, latency);
        self.by_instances[band(concurrency.busy_instances)].add(now, concurrency.in_pool, latency);
        self.window = (self.window.0 + 1, self.window.1 + now.seconds_since(slot.arrived));
    }

    pub fn assess(&mut self, now: Time, load: &Load<'_>, out: &mut Outbox<'_>) -> AppModel {
        if now - self.reviewed < REVIEW_INTERVAL {
            return self.model;
        }
        self.reviewed = now;
        // While instances are starting, latency does not yet show what they will do.
        let (answers, seconds) = std::mem::take(&mut self.window);
        if answers > 0 || !load.is_busy() {
            self.latency = (answers > 0 && load.active == load.serving)
                .then(|| (Duration::from_secs_f64(seconds / f64::from(answers)), load.serving));
        }

        let before = self.model;
        // Gains short of these are flat. Far below them, the requests themselves have changed.
        let hidden = flat_pair(now, &self.by_requests, |base, busy| {
            (0.5..0.6 * busy.concurrency / base.concurrency).contains(&(busy.throughput() / base.throughput()))
        });
        self.model.hidden_queue = hidden.map(|(base, busy)| {
            (((busy.throughput() * base.latency).round() as u32).clamp(1, load.slots), base.latency)
        });
        self.model.hidden_queue.take_if(|(at_once, _)| *at_once >= load.slots);
        let shared = flat_pair(now, &self.by_instances, |base, busy| {
            busy.concurrency > 1.8 * base.concurrency && (0.6..1.25).contains(&(busy.throughput() / base.throughput()))
        });
        // A pool that has stopped moving is not at that limit: its requests are slow for another reason.
        let shared = shared.filter(|(_, busy)| {
            load.waiting == 0 || now.seconds_since(load.meters.last_turnover) < STALLED * busy.latency
        });
        self.model.ceiling = shared.map(|_| before.ceiling.unwrap_or(load.active.max(1)));

        match (before.ceiling, self.model.ceiling, shared) {
            (None, Some(instances), Some((_, busy))) => {
                self.ceiling_set = now;
                out.notice(Notice::Saturated { instances, throughput: busy.throughput() });
            }
            (Some(_), Some(_), _) if now - self.ceiling_set > MEMORY => {
                (self.by_instances, self.model.ceiling) = Default::default()
            }
            _ => {}
        }
        if let (None, Some((at_once, _)), None) = (before.hidden_queue, self.model.hidden_queue, self.model.ceiling) {
            out.notice(Notice::HiddenQueue { at_once, slots: load.slots });
        }
        self.model
    }

    /// The count that would bring the mean response time down to `target`, if requests share instances.
    pub fn for_latency(&self, target: Duration, load: &Load<'_>) -> Option<(u32, Duration)> {
        let (latency, serving) = self.latency.filter(|(latency, _)| *latency > target)?;
        // At most twice as many at a time, so that a shared limit shows before much is started.
        let count = ceil(f64::from(serving) * latency.div_duration_f64(target).min(2.0));
        Some((count.min(load.in_pool()), latency))
    }
}

/// The highest band with enough answers, and the lowest below it that makes it look `flat`.
fn flat_pair(now: Time, bands: &[Band], flat: impl Fn(&Band, &Band) -> bool) -> Option<(Band, Band)> {
    let mut fresh = bands.iter().filter(|band| band.answers > 0.0 && now - band.last <= MEMORY);
    let busy = fresh.rfind(|band| band.answers >= ENOUGH)?;
    fresh.find(|base| busy.is_slower_than(base) && flat(base, busy)).map(|base| (*base, *busy))
}
