//! One level's history: how long it goes between being needed, and so when it pays to have it on.

use std::sync::LazyLock;
use std::time::Duration;

use super::Terms;
use crate::engine::{Alarm, Time};

const BINS: usize = 96;
const BINS_A_DOUBLING: f64 = 6.0;
/// The first bin ends here, in seconds, and the last after about four hours.
const SHORTEST_GAP: f64 = 0.25;

/// Needs within this share of a start-up time after a gap are put down to that gap.
const ONSET: f64 = 0.6;
/// The seconds in which history fades by a factor of e.
const MEMORY: f64 = 3.0 * 3600.0;
/// Before there is history: so many gaps spread over all bins, and so many that never end.
const PRIOR_GAPS: f64 = 2.0;
const PRIOR_ENDLESS: f64 = 0.2;
/// The share of a bin's evidence that goes to each neighbour.
const BLUR: f64 = 0.25;
/// What a start burns in CPU and caches, in instance-seconds.
const START_PENALTY: f64 = 1.0;
/// The plan is made again when evidence has grown by an eighth, and a surprise counts as this share of it.
const SURPRISE: f32 = 0.02;

/// Where each bin begins.
static EDGES: LazyLock<[f64; BINS + 1]> = LazyLock::new(|| {
    std::array::from_fn(|bin| if bin == 0 { 0.0 } else { SHORTEST_GAP * ((bin - 1) as f64 / BINS_A_DOUBLING).exp2() })
});

/// `BINS` for anything beyond the last.
fn bin_of(seconds: f64) -> usize {
    if seconds < SHORTEST_GAP { 0 } else { EDGES.partition_point(|edge| *edge <= seconds) - 1 }
}

#[derive(Clone, Copy, Default)]
struct Bin {
    gaps: f32,
    /// Requests that came within a start-up time of those gaps' ends, and would have been late.
    at_stake: f32,
}

pub(super) struct Level {
    bins: Box<[Bin; BINS + 1]>,
    last_needed: Time,
    /// The longest gap to have ended within a start-up time, and when it ended.
    onset: (usize, Time),
    /// A bit for each bin: whether to be on while a gap is that old.
    plan: u128,
    planned: Time,
    /// Needs since the plan was made, and how many it rested on. `None` if there has been a surprise.
    evidence: Option<(f32, f32)>,
}

impl Level {
    pub fn new(now: Time) -> Self {
        Self {
            bins: Box::new([Bin::default(); BINS + 1]),
            last_needed: now,
            onset: (BINS, now),
            plan: 0,
            planned: now,
            evidence: None,
        }
    }

    pub fn last_needed(&self) -> Time {
        self.last_needed
    }

    pub fn needed(&mut self, now: Time, at_stake: f64, terms: &Terms) {
        let bin = bin_of(now.seconds_since(std::mem::replace(&mut self.last_needed, now)));
        if bin >= self.onset.0 || now.seconds_since(self.onset.1) > terms.startup * ONSET {
            self.onset = (bin, now);
        }
        self.bins[bin].gaps += 1.0;
        self.bins[self.onset.0].at_stake += at_stake as f32;
        let is_surprise = self.onset.0 > 0 && self.plan >> self.onset.0 & 1 == 0;
        self.evidence = self
            .evidence
            .map(|(new, old)| (new + if is_surprise { 1.0 + old * SURPRISE } else { 1.0 }, old))
            .filter(|(new, old)| *new < old / 8.0);
    }

    /// Whether to start it, and whether to keep it. Sets `alarm` for when that changes.
    pub fn vote(&mut self, now: Time, terms: &Terms, longest: Option<Duration>, alarm: &mut Alarm) -> (bool, bool) {
        if self.evidence.is_none() {
            self.make_plan(now, terms);
        }
        let age = now.seconds_since(self.last_needed);
        if self.plan == 0
            || age >= EDGES[128 - self.plan.leading_zeros() as usize]
            || longest.is_some_and(|longest| alarm.reached(now, self.last_needed + longest))
        {
            return (false, false);
        }
        // What is started now is there a start-up time from now.
        let (present, reachable) = (bin_of(age), bin_of(age + terms.startup));
        for (bin, lead) in [(present, 0.0), (reachable, terms.startup)] {
            let rest = self.plan >> bin;
            let run = if rest & 1 == 1 { rest.trailing_ones() } else { rest.trailing_zeros() };
            if let Some(edge) = EDGES.get(bin + run as usize) {
                alarm.set(self.last_needed + Duration::from_secs_f64((edge - lead).max(age) + 1e-3));
            }
        }
        (self.plan >> reachable & 1 == 1, self.plan >> present & ((2 << (reachable - present)) - 1) != 0)
    }

    /// By backward induction over the age of a gap, with the level on or off in each bin.
    fn make_plan(&mut self, now: Time, terms: &Terms) {
        let fading = (-now.seconds_since(std::mem::replace(&mut self.planned, now)) / MEMORY).exp() as f32;
        self.bins.iter_mut().for_each(|bin| *bin = Bin { gaps: bin.gaps * fading, at_stake: bin.at_stake * fading });
        let bins = &self.bins;
        self.evidence = Some((0.0, bins.iter().map(|bin| bin.gaps).sum()));

        // Before there is history, gaps of every length are thought alike, with as much at stake as this level has had.
        let long = &bins[bin_of(terms.startup)..];
        let typical_stake = (long.iter().map(|bin| f64::from(bin.at_stake)).sum::<f64>() + 0.5)
            / (long.iter().map(|bin| f64::from(bin.gaps)).sum::<f64>() + 2.0);
        let prior = PRIOR_GAPS / BINS as f64;
        let blurred = |bin: usize, pick: fn(&Bin) -> f32| {
            let at = |bin: usize| f64::from(pick(&bins[bin]));
            at(bin) * (1.0 - 2.0 * BLUR)
                + BLUR * (at(bin.saturating_sub(1)) + at(if bin + 1 < BINS { bin + 1 } else { bin }))
        };
        let restart = terms.startup + START_PENALTY;
        let mut survivors = f64::from(bins[BINS].gaps) + PRIOR_ENDLESS;
        // The cost from here on and the plan that has it, for a level that enters the bin on, and off.
        let (mut if_on, mut if_off) = ((0.0, 0u128), (0.0, 0u128));
        for bin in (0..BINS).rev() {
            let (gaps, at_stake) =
                (blurred(bin, |bin| bin.gaps) + prior, blurred(bin, |bin| bin.at_stake) + prior * typical_stake);
            let on = ((survivors + gaps / 2.0) * (EDGES[bin + 1] - EDGES[bin]) + if_on.0, if_on.1 | 1 << bin);
            let off = (terms.price * at_stake + gaps * restart + if_off.0, if_off.1);
            survivors += gaps;
            // Starting ahead of a need rests on a pattern, which few gaps may show by chance.
            let warmed = (on.0 + survivors * restart + terms.price * typical_stake, on.1);
            (if_on, if_off) = (if on.0 < off.0 { on } else { off }, if warmed.0 < off.0 { warmed } else { off });
        }
        // A level is needed because it is off as often as not, and one that is never worth having is never started.
        let never: f64 = bins.iter().map(|bin| f64::from(bin.at_stake)).sum::<f64>() * terms.price
            + PRIOR_GAPS * typical_stake * terms.price;
        self.plan = if if_on.0 < never { if_on.1 } else { 0 };
    }
}
