//! Latency by concurrency, in one band for each doubling of the concurrency.

use std::time::Duration;

use crate::engine::Time;

/// Evidence older than this is dropped, so every finding is put to the test again.
pub(super) const EVIDENCE_LIFE: Duration = Duration::from_secs(60);
/// How many answers a band needs before it can be found slow.
const ENOUGH_ANSWERS: f64 = 20.0;
const AVERAGED_ANSWERS: f64 = 200.0;
/// A rise in latency below this many seconds harms nobody.
const NOTABLE_RISE: f64 = 0.02;
const BANDS: usize = 11;

/// Moving means over the answers whose concurrency fell in one band.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Band {
    answers: f64,
    pub concurrency: f64,
    pub latency: f64,
    last: Time,
}

impl Band {
    pub fn add(&mut self, now: Time, concurrency: u32, latency: f64) {
        self.answers = if now - self.last > EVIDENCE_LIFE { 1.0 } else { (self.answers + 1.0).min(AVERAGED_ANSWERS) };
        let weight = 1.0 / self.answers;
        self.concurrency += (f64::from(concurrency) - self.concurrency) * weight;
        self.latency += (latency - self.latency) * weight;
        self.last = now;
    }

    pub fn throughput(&self) -> f64 {
        self.concurrency / self.latency
    }

    /// Whether this band is slower than `base` beyond what chance would make of so few answers.
    fn is_slower_than(&self, base: &Self) -> bool {
        let doubt = 1.0 + 2.5 * (1.0 / base.answers + 1.0 / self.answers).sqrt();
        self.latency > base.latency * 1.4 * doubt && self.latency - base.latency > NOTABLE_RISE
    }
}

/// Two bands between which latency rises, and throughput stays flat.
pub(super) struct Plateau {
    pub base: Band,
    pub busy: Band,
}

#[derive(Default)]
pub(super) struct Bands([Band; BANDS]);

impl Bands {
    pub fn band(&mut self, concurrency: u32) -> &mut Band {
        &mut self.0[(concurrency.ilog2() as usize).min(BANDS - 1)]
    }

    /// The highest band with enough answers, and the lowest below it against which its throughput `is_flat`.
    pub fn plateau(&self, now: Time, is_flat: impl Fn(&Band, &Band) -> bool) -> Option<Plateau> {
        let mut fresh = self.0.iter().filter(|band| band.answers > 0.0 && now - band.last <= EVIDENCE_LIFE);
        let busy = *fresh.rfind(|band| band.answers >= ENOUGH_ANSWERS)?;
        let base = *fresh.find(|base| busy.is_slower_than(base) && is_flat(base, &busy))?;
        Some(Plateau { base, busy })
    }
}
