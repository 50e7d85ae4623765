//! One level's history: how long it goes between being needed, and so when it pays to have it on.
//!
//! Level 1 is the first instance, level 2 the second, and so on. Its gaps are counted in bins by their length.

use std::sync::LazyLock;
use std::time::Duration;

use super::tradeoff::Tradeoff;
use crate::engine::{Alarm, Time};

const BINS: usize = 96;
const BINS_A_DOUBLING: f64 = 6.0;
/// The first bin ends here, in seconds, and the last after about four hours.
const SHORTEST_GAP: f64 = 0.25;

/// Needs within this share of a start-up time after a gap are put down to that gap.
const ONSET: f64 = 0.6;
/// The seconds in which history fades by a factor of e.
const MEMORY: f64 = 3.0 * 3600.0;
/// Before there is history, a level is thought to have had so many gaps spread over all bins, and so many endless ones.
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

/// A gap that is too long for any bin gets the index `BINS`.
fn bin_of(seconds: f64) -> usize {
    if seconds < SHORTEST_GAP { 0 } else { EDGES.partition_point(|edge| *edge <= seconds) - 1 }
}

#[derive(Clone, Copy, Default)]
struct GapBin {
    gaps: f32,
    /// The requests that came within a start-up time of those gaps' ends, and would have been late.
    at_stake: f32,
}

/// For each bin, whether the level is to be on while a gap is that old.
#[derive(Clone, Copy, Default)]
struct OnBins(u128);

impl OnBins {
    fn with(self, bin: usize) -> Self {
        Self(self.0 | 1 << bin)
    }

    fn is_on(self, bin: usize) -> bool {
        self.0 >> bin & 1 == 1
    }

    fn is_on_in_any(self, first: usize, last: usize) -> bool {
        (self.0 >> first).trailing_zeros() as usize <= last - first
    }

    /// The bin from which on the level stays off.
    fn end(self) -> usize {
        (u128::BITS - self.0.leading_zeros()) as usize
    }

    /// The next bin that differs from this one. It is out of range if none does.
    fn next_change(self, bin: usize) -> usize {
        let rest = self.0 >> bin;
        let run = if self.is_on(bin) { rest.trailing_ones() } else { rest.trailing_zeros() };
        bin + run as usize
    }
}

#[derive(Clone, Copy, Default)]
struct CostedPlan {
    cost: f64,
    plan: OnBins,
}

/// The needs since a plan was made, and the needs that it rested on.
#[derive(Clone, Copy)]
struct Evidence {
    new: f32,
    old: f32,
}

/// What a level's instance is worth at present.
#[derive(Clone, Copy, Default)]
pub(super) struct Worth {
    pub starting: bool,
    pub keeping: bool,
}

pub(super) struct Level {
    bins: Box<[GapBin; BINS + 1]>,
    last_needed: Time,
    /// The bin of the longest gap to have ended lately, and when that gap ended.
    onset_bin: usize,
    onset: Time,
    plan: OnBins,
    planned: Time,
    /// `None` if the plan is to be made again.
    evidence: Option<Evidence>,
}

impl Level {
    pub fn new(now: Time) -> Self {
        Self {
            bins: Box::new([GapBin::default(); BINS + 1]),
            last_needed: now,
            onset_bin: BINS,
            onset: now,
            plan: OnBins::default(),
            planned: now,
            evidence: None,
        }
    }

    pub fn last_needed(&self) -> Time {
        self.last_needed
    }

    pub fn note_need(&mut self, now: Time, at_stake: f64, tradeoff: &Tradeoff) {
        let bin = bin_of(now.seconds_since(self.last_needed));
        self.last_needed = now;
        if bin >= self.onset_bin || now.seconds_since(self.onset) > tradeoff.startup * ONSET {
            self.onset_bin = bin;
            self.onset = now;
        }
        self.bins[bin].gaps += 1.0;
        self.bins[self.onset_bin].at_stake += at_stake as f32;

        let Some(evidence) = &mut self.evidence else { return };
        let is_surprise = self.onset_bin > 0 && !self.plan.is_on(self.onset_bin);
        evidence.new += if is_surprise { 1.0 + evidence.old * SURPRISE } else { 1.0 };
        if evidence.new >= evidence.old / 8.0 {
            self.evidence = None;
        }
    }

    /// Sets `alarm` for when the answer changes.
    pub fn worth(
        &mut self,
        now: Time,
        tradeoff: &Tradeoff,
        idle_timeout: Option<Duration>,
        alarm: &mut Alarm,
    ) -> Worth {
        if self.evidence.is_none() {
            self.fade(now);
            self.evidence = Some(Evidence { new: 0.0, old: self.bins.iter().map(|bin| bin.gaps).sum() });
            self.plan = self.cheapest_plan(tradeoff);
        }
        let age = now.seconds_since(self.last_needed);
        if age >= EDGES[self.plan.end()]
            || idle_timeout.is_some_and(|timeout| alarm.reached(now, self.last_needed + timeout))
        {
            return Worth::default();
        }
        let present = bin_of(age);
        // An instance that is started now is there a start-up time from now.
        let reachable = bin_of(age + tradeoff.startup);
        for (bin, lead) in [(present, 0.0), (reachable, tradeoff.startup)] {
            if let Some(edge) = EDGES.get(self.plan.next_change(bin)) {
                alarm.set(self.last_needed + Duration::from_secs_f64((edge - lead).max(age) + 1e-3));
            }
        }
        Worth { starting: self.plan.is_on(reachable), keeping: self.plan.is_on_in_any(present, reachable) }
    }

    fn fade(&mut self, now: Time) {
        let fading = (-now.seconds_since(self.planned) / MEMORY).exp() as f32;
        self.planned = now;
        for bin in self.bins.iter_mut() {
            bin.gaps *= fading;
            bin.at_stake *= fading;
        }
    }

    /// This works by backward induction over the age of a gap, with the level on or off in each bin.
    fn cheapest_plan(&self, tradeoff: &Tradeoff) -> OnBins {
        let price = tradeoff.price;
        // The prior holds gaps of every length alike, with as much at stake as this level's long gaps have had.
        let long = &self.bins[bin_of(tradeoff.startup)..];
        let typical_stake = (total(long, |bin| bin.at_stake) + 0.5) / (total(long, |bin| bin.gaps) + 2.0);
        let prior = PRIOR_GAPS / BINS as f64;
        let restart = tradeoff.startup + START_PENALTY;

        let mut longer_gaps = f64::from(self.bins[BINS].gaps) + PRIOR_ENDLESS;
        // These are the best plans from a bin onward, for a level that enters the bin on, and for one that enters it off.
        let mut if_on = CostedPlan::default();
        let mut if_off = CostedPlan::default();
        for bin in (0..BINS).rev() {
            let gaps = self.blurred(bin, |bin| bin.gaps) + prior;
            let at_stake = self.blurred(bin, |bin| bin.at_stake) + prior * typical_stake;
            let idle_seconds = (longer_gaps + gaps / 2.0) * (EDGES[bin + 1] - EDGES[bin]);
            let on = CostedPlan { cost: idle_seconds + if_on.cost, plan: if_on.plan.with(bin) };
            let off = CostedPlan { cost: price * at_stake + gaps * restart + if_off.cost, ..if_off };
            longer_gaps += gaps;
            // Starting ahead of a need is charged one need more, because few gaps may show a pattern by chance.
            let started = CostedPlan { cost: on.cost + longer_gaps * restart + price * typical_stake, ..on };
            if_on = if on.cost < off.cost { on } else { off };
            if_off = if started.cost < off.cost { started } else { off };
        }
        // A level whose best plan costs more than letting all its requests be late is never started.
        let never_on = total(&self.bins[..], |bin| bin.at_stake) * price + PRIOR_GAPS * typical_stake * price;
        if if_on.cost < never_on { if_on.plan } else { OnBins::default() }
    }

    fn blurred(&self, bin: usize, pick: fn(&GapBin) -> f32) -> f64 {
        let at = |bin: usize| f64::from(pick(&self.bins[bin]));
        let neighbours = at(bin.saturating_sub(1)) + at((bin + 1).min(BINS - 1));
        at(bin) * (1.0 - 2.0 * BLUR) + BLUR * neighbours
    }
}

fn total(bins: &[GapBin], pick: fn(&GapBin) -> f32) -> f64 {
    bins.iter().map(|bin| f64::from(pick(bin))).sum()
}
