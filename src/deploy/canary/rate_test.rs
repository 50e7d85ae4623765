//! A sequential test of whether something bad happens more often to the new version's requests than to the old one's.
//!
//! Each slice of time gives a likelihood ratio for how its bad requests fell between the two versions. While the new
//! version is within the margin, that ratio's expectation is at most 1, whatever the slice's rate and shares were. The
//! product of the ratios is therefore an e-process. By Ville's inequality, the chance that it ever reaches `n` is at
//! most `1 / n`, however often it is looked at.

use serde::{Deserialize, Serialize};

/// The test averages over these guesses at how many times the margin's ratio is exceeded.
const EXCESSES: [f64; 4] = [1.5, 3.0, 10.0, 30.0];
/// One crash or pause hits many requests at once. With this limit on a slice's ratio, one such slice proves little.
const MOST_FROM_A_SLICE: f64 = 6.0;
/// This much of the prior says that the version is bad from the start. The rest says that it goes bad on the way, so
/// that a long good beginning cannot hide a bad end.
const BAD_FROM_THE_START: f64 = 0.5;
/// Up to this many of the old version's bad requests are set against later slices in which it has too few.
const MOST_SURPLUS: f64 = 5.0;

/// The new version's rate may be `ratio` times the old one's, plus `extra`.
#[derive(Clone, Copy)]
pub(super) struct Margin {
    pub ratio: f64,
    pub extra: f64,
}

/// One version's requests in one slice.
#[derive(Clone, Copy)]
pub(super) struct Incidence {
    pub bad: f64,
    pub total: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RateTest {
    /// The product of the likelihood ratios, for each of [`EXCESSES`].
    products: [f64; EXCESSES.len()],
    /// How far the move had gone at the last slice, from 0 to 1.
    progress: f64,
    /// The old version's bad requests beyond what its baseline predicts, since it has had the lesser load.
    surplus: f64,
}

/// What a test is told of one slice.
pub(super) struct Observation {
    pub old: Incidence,
    pub new: Incidence,
    /// What the old version did while it had most of the load.
    pub baseline: Incidence,
}

impl Incidence {
    pub fn new(bad: u64, total: u64) -> Self {
        Self { bad: bad as f64, total: total as f64 }
    }
}

impl Default for RateTest {
    fn default() -> Self {
        Self { products: [BAD_FROM_THE_START; EXCESSES.len()], progress: 0.0, surplus: 0.0 }
    }
}

impl RateTest {
    /// A slice in which one version had no request says nothing.
    pub fn add(&mut self, observation: &Observation, margin: Margin, progress: f64) {
        let new = observation.new;
        if observation.old.total == 0.0 || new.total == 0.0 {
            return;
        }
        let old = self.old_under_load(observation);
        let advance = (progress - self.progress).max(0.0);
        self.progress += advance;
        let gone_bad_now = advance * (1.0 - BAD_FROM_THE_START);
        for (product, excess) in self.products.iter_mut().zip(EXCESSES) {
            let ratio = likelihood_ratio(old, new, margin, excess).min(MOST_FROM_A_SLICE);
            *product = (*product + gone_bad_now) * ratio;
        }
    }

    /// A version that is within the margin reaches an evidence of `n` in at most one move of `n`.
    pub fn evidence(&self) -> f64 {
        self.products.iter().sum::<f64>() / EXCESSES.len() as f64
    }

    /// An app does better when it has little to do. So once the old version has the lesser load, it is taken to be no
    /// better than its baseline. That is reckoned over several slices, since most slices hold no bad request at all.
    fn old_under_load(&mut self, observation: &Observation) -> Incidence {
        let Observation { old, new, baseline } = *observation;
        if old.total >= new.total || baseline.total == 0.0 {
            return old;
        }
        let predicted = old.total * baseline.bad / baseline.total;
        let balance = self.surplus + old.bad - predicted;
        self.surplus = balance.clamp(0.0, MOST_SURPLUS);
        let shortfall = (-balance).max(0.0);
        Incidence { bad: old.bad + shortfall, total: old.total }
    }
}

/// How much likelier the slice is if the new version's rate is `excess` times what the margin's ratio allows.
fn likelihood_ratio(old: Incidence, new: Incidence, margin: Margin, excess: f64) -> f64 {
    let allowed = margin.ratio * new.total;
    let for_each_old = (old.total + allowed) / (old.total + excess * allowed);
    let for_each_new = excess * for_each_old;
    // The bad requests that `extra` allows would raise the ratio's logarithm by at most this much, in expectation.
    let allowance = margin.extra * new.total * (for_each_new - 1.0);
    (new.bad * for_each_new.ln() + old.bad * for_each_old.ln() - allowance).exp()
}
