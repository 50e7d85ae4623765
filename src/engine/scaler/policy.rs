//! What a scaling policy answers.

use super::demand::Demand;
use crate::engine::{Alarm, StartReason, Time};

pub trait Policy: Send {
    /// The engine calls this at every event, and when `alarm` comes.
    fn decide(&mut self, now: Time, demand: &Demand<'_>, alarm: &mut Alarm) -> Decision;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    /// Start instances until this many are serving or on their way.
    pub want: u32,
    pub reason: StartReason,
    /// Retire idle instances beyond this many. It is never below `want`.
    pub keep: u32,
    /// Drain even busy instances beyond this many.
    pub most: u32,
}

impl Decision {
    pub const NONE: Self = Self { want: 0, reason: StartReason::FirstRequest, keep: 0, most: u32::MAX };

    /// Exactly this many instances, with any beyond them drained.
    pub fn exactly(count: u32) -> Self {
        Self { want: count, reason: StartReason::Rule, keep: count, most: count }
    }

    pub fn raise_to(&mut self, want: u32, reason: StartReason) {
        if want >= self.want {
            self.want = want;
            self.reason = reason;
            self.keep = self.keep.max(want);
        }
    }
}

/// Rounds up, forgiving rounding error: six requests at 0.6 of ten slots need one instance.
pub(super) fn ceil(instances: f64) -> u32 {
    (instances + (1.0 - 1e-9)) as u32
}
