//! What a pool has done, for its metrics and its charts. Nothing ticks: a quiet pool adds no sample.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Pool;
use crate::engine::{Resize, Slot, Time, Trigger};
use crate::telemetry::{Histogram, Phases};

const BIN: Duration = Duration::from_secs(2);
/// Half an hour of unbroken traffic.
const KEPT_BINS: usize = 900;

#[derive(Clone, Default)]
pub struct Totals {
    /// From a request's arrival to the end of its response.
    pub latency: Histogram,
    /// For a slot.
    pub wait: Histogram,
    /// Whole starts, and their three phases.
    pub start: Histogram,
    pub spawn: Histogram,
    pub boot: Histogram,
    pub prepare: Histogram,
    pub scaled_out: Decisions,
    pub scaled_in: Decisions,
    /// Frozen instances are free.
    pub instance_time: Duration,
    pub peak_instances: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Decisions {
    pub done: u64,
    pub failed: u64,
}

#[derive(Default)]
pub(super) struct Figures {
    totals: Totals,
    /// How many instances have been running since when.
    running: (u32, Time),
    bins: VecDeque<Bin>,
    /// When the newest bin is over.
    bin_ends: Time,
}

#[derive(Clone, Copy, Default)]
struct Bin {
    index: u32,
    requests: u32,
    latency_s: f32,
    slowest_s: f32,
    most_waiting: u32,
    waiting: u32,
    instances: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct History {
    pub now: Timestamp,
    pub bin_s: f64,
    /// Between two, no request ended and the levels stayed as they were.
    pub samples: Vec<Sample>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    /// When its bin began.
    pub time: Timestamp,
    pub requests: u32,
    pub mean_ms: f32,
    pub slowest_ms: f32,
    pub most_waiting: u32,
    /// At the bin's end.
    pub waiting: u32,
    pub instances: u32,
}

impl Figures {
    pub fn answered(&mut self, now: Time, slot: &Slot) {
        let latency = now - slot.arrived;
        self.totals.latency.add(latency);
        self.totals.wait.add(slot.granted - slot.arrived);
        let (bin, seconds) = (self.bin(now), latency.as_secs_f32());
        (bin.requests, bin.latency_s, bin.slowest_s) =
            (bin.requests + 1, bin.latency_s + seconds, bin.slowest_s.max(seconds));
    }

    pub fn set_waiting(&mut self, now: Time, waiting: u32) {
        if self.bins.back().map_or(0, |bin| bin.waiting) != waiting {
            let bin = self.bin(now);
            (bin.waiting, bin.most_waiting) = (waiting, bin.most_waiting.max(waiting));
        }
    }

    pub fn set_running(&mut self, now: Time, count: u32) {
        if count != self.running.0 {
            self.totals.instance_time = self.instance_time(now);
            self.totals.peak_instances = self.totals.peak_instances.max(count);
            (self.running, self.bin(now).instances) = ((count, now), count);
        }
    }

    pub fn started(&mut self, phases: &Phases) {
        self.totals.start.add(phases.total());
        self.totals.spawn.add(phases.spawn);
        self.totals.boot.add(phases.boot);
        self.totals.prepare.add(phases.prepare);
    }

    pub fn decided(&mut self, resize: &Resize) {
        let is_out = matches!(resize.trigger, Trigger::Out(_));
        let decisions = if is_out { &mut self.totals.scaled_out } else { &mut self.totals.scaled_in };
        if resize.failure.is_some() {
            decisions.failed += 1;
        } else {
            decisions.done += 1;
        }
    }

    pub fn instance_time(&self, now: Time) -> Duration {
        self.totals.instance_time + (now - self.running.1) * self.running.0
    }

    /// Against keeping the most instances that it ever had, all along.
    pub fn time_saved(&self, now: Time) -> Duration {
        ((now - Time::ZERO) * self.totals.peak_instances).saturating_sub(self.instance_time(now))
    }

    /// Requests a second, over the bin under way and the one before.
    pub fn rate(&self, now: Time) -> f64 {
        let first = index_of(now).saturating_sub(1);
        let requests = self
            .bins
            .iter()
            .rev()
            .take_while(|bin| bin.index >= first)
            .fold(0.0, |sum, bin| sum + f64::from(bin.requests));
        requests / (now - (Time::ZERO + BIN * first)).max(BIN).as_secs_f64()
    }

    fn bin(&mut self, now: Time) -> &mut Bin {
        if now >= self.bin_ends {
            let (Bin { waiting, instances, .. }, index) =
                (self.bins.back().copied().unwrap_or_default(), index_of(now));
            self.bins.drain(..usize::from(self.bins.len() == KEPT_BINS));
            self.bins.push_back(Bin { index, waiting, most_waiting: waiting, instances, ..Bin::default() });
            self.bin_ends = Time::ZERO + BIN * (index + 1);
        }
        let last = self.bins.len() - 1;
        &mut self.bins[last]
    }
}

fn index_of(time: Time) -> u32 {
    ((time - Time::ZERO).as_secs() / BIN.as_secs()) as u32
}

impl Pool {
    pub fn totals(&self) -> Totals {
        let figures = &self.state.lock().figures;
        Totals { instance_time: figures.instance_time(self.now()), ..figures.totals.clone() }
    }

    pub fn history(&self) -> History {
        let (now, bins) = (Timestamp::now(), self.state.lock().figures.bins.clone());
        let began = now - (self.now() - Time::ZERO);
        let sample = |bin: Bin| Sample {
            time: began + BIN * bin.index,
            requests: bin.requests,
            mean_ms: bin.latency_s * 1e3 / bin.requests.max(1) as f32,
            slowest_ms: bin.slowest_s * 1e3,
            most_waiting: bin.most_waiting,
            waiting: bin.waiting,
            instances: bin.instances,
        };
        History { now, bin_s: BIN.as_secs_f64(), samples: bins.into_iter().map(sample).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instance_time_is_exact_and_bins_are_sparse_and_bounded() {
        let (mut figures, at) = (Figures::default(), |seconds| Time::ZERO + Duration::from_secs(seconds));
        [(10, 1), (20, 4), (25, 0), (500, 0)]
            .into_iter()
            .for_each(|(time, count)| figures.set_running(at(time), count));
        assert_eq!(
            (figures.instance_time(at(1000)).as_secs(), figures.time_saved(at(1000)).as_secs(), figures.bins.len()),
            (30, 3970, 3)
        );
        (1000..9000).for_each(|time| figures.set_waiting(at(time), time as u32));
        assert_eq!(figures.bins.len(), KEPT_BINS);
    }
}
