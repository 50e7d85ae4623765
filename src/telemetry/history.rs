//! A version's recent load, for its charts. Nothing ticks, so a quiet version adds no sample.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::outcome::RequestOutcome;

const BIN: Duration = Duration::from_secs(2);
/// This many bins hold half an hour of unbroken traffic.
const KEPT_BINS: usize = 900;

#[derive(Debug, Serialize, Deserialize)]
pub struct History {
    pub now: Timestamp,
    pub bin_s: f64,
    /// Between two samples, no request ended and the levels stayed as they were.
    pub samples: Vec<Sample>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    /// When its bin began.
    pub time: Timestamp,
    pub requests: u32,
    /// How many of the requests were refused or broken.
    pub refused: u32,
    /// How many of the requests the latencies are of.
    pub answered: u32,
    pub mean_ms: f32,
    pub slowest_ms: f32,
    pub most_waiting: u32,
    /// The two levels are those at the bin's end.
    pub waiting: u32,
    pub instances: u32,
}

/// Counts a second, over the bin under way and the one before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    pub requests: f64,
    pub refused: f64,
}

/// Its methods take the time as the version's `age`.
#[derive(Default)]
pub(super) struct Bins {
    bins: VecDeque<Bin>,
}

#[derive(Clone, Copy, Default)]
struct Bin {
    index: u32,
    requests: u32,
    refused: u32,
    answered: u32,
    latency_s: f32,
    slowest_s: f32,
    most_waiting: u32,
    waiting: u32,
    instances: u32,
}

impl Bins {
    pub fn add_request(&mut self, age: Duration, outcome: &RequestOutcome, latency: Option<Duration>) {
        let bin = self.current(age);
        bin.requests += 1;
        if outcome.end.reason().is_some() {
            bin.refused += 1;
        }
        if let Some(latency) = latency {
            let seconds = latency.as_secs_f32();
            bin.answered += 1;
            bin.latency_s += seconds;
            bin.slowest_s = bin.slowest_s.max(seconds);
        }
    }

    pub fn set_waiting(&mut self, age: Duration, waiting: u32, most_waiting: u32) {
        let before = self.bins.back().map_or(0, |bin| bin.waiting);
        if waiting != before || most_waiting > before {
            let bin = self.current(age);
            bin.waiting = waiting;
            bin.most_waiting = bin.most_waiting.max(most_waiting);
        }
    }

    pub fn set_instances(&mut self, age: Duration, instances: u32) {
        self.current(age).instances = instances;
    }

    pub fn rates(&self, age: Duration) -> Rates {
        let first = index_of(age).saturating_sub(1);
        let seconds = (age - BIN * first).max(BIN).as_secs_f64();
        let mut rates = Rates { requests: 0.0, refused: 0.0 };
        for bin in self.bins.iter().rev().take_while(|bin| bin.index >= first) {
            rates.requests += f64::from(bin.requests) / seconds;
            rates.refused += f64::from(bin.refused) / seconds;
        }
        rates
    }

    pub fn history(&self, age: Duration, now: Timestamp) -> History {
        let began = now - age;
        let sample = |bin: &Bin| Sample {
            time: began + BIN * bin.index,
            requests: bin.requests,
            refused: bin.refused,
            answered: bin.answered,
            mean_ms: bin.latency_s * 1e3 / bin.answered.max(1) as f32,
            slowest_ms: bin.slowest_s * 1e3,
            most_waiting: bin.most_waiting,
            waiting: bin.waiting,
            instances: bin.instances,
        };
        History { now, bin_s: BIN.as_secs_f64(), samples: self.bins.iter().map(sample).collect() }
    }

    fn current(&mut self, age: Duration) -> &mut Bin {
        let index = index_of(age);
        // Threads read the clock before they take their turn, so a time may be a little behind the newest bin.
        if self.bins.back().is_none_or(|newest| newest.index < index) {
            let Bin { waiting, instances, .. } = self.bins.back().copied().unwrap_or_default();
            if self.bins.len() == KEPT_BINS {
                self.bins.pop_front();
            }
            self.bins.push_back(Bin { index, waiting, most_waiting: waiting, instances, ..Bin::default() });
        }
        let newest = self.bins.len() - 1;
        &mut self.bins[newest]
    }
}

fn index_of(age: Duration) -> u32 {
    (age.as_secs() / BIN.as_secs()) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_are_sparse_and_bounded() {
        let mut bins = Bins::default();
        bins.set_instances(Duration::from_secs(10), 1);
        bins.set_waiting(Duration::from_secs(50), 0, 0);
        bins.set_instances(Duration::from_secs(500), 0);
        assert_eq!(bins.bins.len(), 2);
        for second in 1000..9000 {
            bins.set_waiting(Duration::from_secs(second.into()), second, second);
        }
        assert_eq!(bins.bins.len(), KEPT_BINS);
    }
}
