//! What latency says about where requests really wait.
//!
//! By Little's law, requests in flight over their latency is throughput. If that stays flat as an
//! instance is given more at once, the app has a queue of its own. If it stays flat as more
//! instances work, they share a limit, and another would not help.

use std::time::Duration;

use super::bands::{Bands, EVIDENCE_LIFE};
use super::demand::Demand;
use crate::engine::outbox::Outbox;
use crate::engine::{Notice, Slot, Time};

const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// The instances have stalled if no request ends for this many times the usual latency.
const STALLED: f64 = 4.0;

/// The app, as the policy should think of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct AppModel {
    pub hidden_queue: Option<HiddenQueue>,
    /// More instances than this would add nothing.
    pub ceiling: Option<u32>,
}

/// An app that serves fewer requests at once than it has slots, and queues the rest itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct HiddenQueue {
    pub at_once: u32,
    /// The seconds that a request takes when it does not queue.
    pub service_time: f64,
}

/// The mean time from arrival to answer between two reviews.
#[derive(Clone, Copy, Debug)]
pub(super) struct RecentLatency {
    pub mean: Duration,
    /// How many instances were serving.
    pub serving: u32,
}

#[derive(Default)]
pub(super) struct Bottleneck {
    /// Answers, by how many requests their instance had.
    by_requests: Bands,
    /// Answers, by how many instances were at work.
    by_instances: Bands,
    model: AppModel,
    ceiling_set: Time,
    reviewed: Time,
    answers_since_review: u32,
    /// The total time of those answers, from their arrival.
    seconds_since_review: f64,
    latency: Option<RecentLatency>,
}

impl Bottleneck {
    pub fn model(&self) -> AppModel {
        self.model
    }

    pub fn latency(&self) -> Option<RecentLatency> {
        self.latency
    }

    pub fn note_answer(&mut self, now: Time, slot: &Slot) {
        let concurrency = slot.concurrency;
        let latency = now.seconds_since(slot.granted);
        self.by_requests.band(concurrency.on_instance).add(now, concurrency.on_instance, latency);
        self.by_instances.band(concurrency.busy_instances).add(now, concurrency.in_pool, latency);
        self.answers_since_review += 1;
        self.seconds_since_review += now.seconds_since(slot.arrived);
    }

    pub fn assess(&mut self, now: Time, demand: &Demand<'_>, out: &mut Outbox) -> AppModel {
        if now - self.reviewed < REVIEW_INTERVAL {
            return self.model;
        }
        self.reviewed = now;
        self.review_latency(demand);
        self.review_ceiling(now, demand, out);

        let hidden_queue = self.find_hidden_queue(now, demand.slots);
        if let Some(HiddenQueue { at_once, .. }) = hidden_queue
            && self.model.hidden_queue.is_none()
            && self.model.ceiling.is_none()
        {
            out.notice(Notice::HiddenQueue { at_once, slots: demand.slots });
        }
        self.model.hidden_queue = hidden_queue;
        self.model
    }

    fn review_latency(&mut self, demand: &Demand<'_>) {
        let answers = std::mem::take(&mut self.answers_since_review);
        let seconds = std::mem::take(&mut self.seconds_since_review);
        if answers == 0 && demand.is_busy() {
            return;
        }
        // While instances are starting, latency does not yet show what they will do.
        self.latency = if answers > 0 && demand.active == demand.serving {
            Some(RecentLatency { mean: Duration::from_secs_f64(seconds / f64::from(answers)), serving: demand.serving })
        } else {
            None
        };
    }

    fn review_ceiling(&mut self, now: Time, demand: &Demand<'_>, out: &mut Outbox) {
        let Some(throughput) = self.find_shared_limit(now, demand) else {
            self.model.ceiling = None;
            return;
        };
        if self.model.ceiling.is_none() {
            let instances = demand.active.max(1);
            self.model.ceiling = Some(instances);
            self.ceiling_set = now;
            out.notice(Notice::Saturated { instances, throughput });
        } else if now - self.ceiling_set > EVIDENCE_LIFE {
            // Under a ceiling nothing could disprove it, so it is lifted and has to be found again.
            self.by_instances = Bands::default();
            self.model.ceiling = None;
        }
    }

    /// The throughput that more instances have not raised.
    fn find_shared_limit(&self, now: Time, demand: &Demand<'_>) -> Option<f64> {
        let plateau = self.by_instances.plateau(now, |base, busy| {
            busy.concurrency > 1.8 * base.concurrency && (0.6..1.25).contains(&(busy.throughput() / base.throughput()))
        })?;
        // Instances that have stalled are not at that limit: their requests are slow for another reason.
        let standstill = now.seconds_since(demand.meters.last_turnover);
        if demand.waiting > 0 && standstill >= STALLED * plateau.busy.latency {
            return None;
        }
        Some(plateau.busy.throughput())
    }

    fn find_hidden_queue(&self, now: Time, slots: u32) -> Option<HiddenQueue> {
        // Throughput is flat if it gains under 0.6 of what concurrency does. If it halves, the requests have changed.
        let plateau = self.by_requests.plateau(now, |base, busy| {
            (0.5..0.6 * busy.concurrency / base.concurrency).contains(&(busy.throughput() / base.throughput()))
        })?;
        let service_time = plateau.base.latency;
        let at_once = ((plateau.busy.throughput() * service_time).round() as u32).max(1);
        if at_once < slots { Some(HiddenQueue { at_once, service_time }) } else { None }
    }
}
