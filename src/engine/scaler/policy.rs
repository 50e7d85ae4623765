//! What a scaling policy is given, and what it answers.

use std::collections::VecDeque;

use super::Meters;
use crate::engine::queue::Queues;
use crate::engine::{Action, Alarm, Notice, StartReason, Time, WallClock};

pub trait Policy: Send {
    /// Called at every event, and when `alarm` comes.
    fn decide(&mut self, now: Time, load: &Load<'_>, alarm: &mut Alarm) -> Decision;
}

pub struct Load<'a> {
    pub slots: u32,
    pub in_flight: u32,
    /// The length of the pending queue.
    pub waiting: u32,
    pub serving: u32,
    /// Serving, on their way, or unready.
    pub active: u32,
    pub(in crate::engine) unready: u32,
    /// Instances with an upgraded connection.
    pub(in crate::engine) pinned: u32,
    pub(in crate::engine) woken: bool,
    pub(in crate::engine) instances: &'a [crate::engine::Instance],
    pub(in crate::engine) queues: &'a Queues,
    pub(in crate::engine) meters: &'a Meters,
    pub(in crate::engine) clock: WallClock,
}

impl Load<'_> {
    pub fn in_pool(&self) -> u32 {
        self.in_flight + self.waiting
    }

    pub fn is_busy(&self) -> bool {
        self.in_pool() > 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    /// Start instances until this many are serving or on their way.
    pub want: u32,
    pub reason: StartReason,
    /// Retire idle instances beyond this many. Never below `want`.
    pub keep: u32,
    /// Drain even busy ones beyond this many.
    pub most: u32,
}

impl Decision {
    pub const NONE: Self = Self { want: 0, reason: StartReason::FirstRequest, keep: 0, most: u32::MAX };

    pub fn raise_to(&mut self, want: u32, reason: StartReason) {
        if want >= self.want {
            (self.want, self.reason, self.keep) = (want, reason, self.keep.max(want));
        }
    }
}

pub(in crate::engine) struct Outbox<'a> {
    pub alarm: &'a mut Alarm,
    pub actions: &'a mut VecDeque<Action>,
}

impl Outbox<'_> {
    pub fn notice(&mut self, notice: Notice) {
        self.actions.push_back(Action::Notice(Box::new(notice)));
    }
}

/// Forgives rounding error: six requests at 0.6 of ten slots need one instance.
pub(in crate::engine) fn ceil(instances: f64) -> u32 {
    (instances + (1.0 - 1e-9)) as u32
}
