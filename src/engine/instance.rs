//! What the engine knows of one instance.

use super::health::Streak;
use super::{Time, Usage};

/// Unique within a pool, and rising.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId(pub u32);

/// Booting, preparing, serving; then draining, stopping, terminating and, if need be, killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Booting {
        deadline: Time,
    },
    /// The start or warmup request is running.
    Preparing {
        deadline: Time,
    },
    /// The start request has outlasted `start_timeout`, as a worker's does. No traffic, never idle.
    Working,
    /// Waiting for the readiness check's first pass.
    Checking {
        deadline: Time,
    },
    Serving,
    /// Out of rotation until the readiness check passes again.
    Unready,
    /// In the standby reserve.
    Frozen,
    /// It refused a connection, and is probed until it accepts one.
    Unreachable {
        deadline: Time,
    },
    /// Scale-in has no deadline: it never cuts a request.
    Draining {
        deadline: Option<Time>,
    },
    /// The stop request is running.
    Stopping {
        deadline: Time,
    },
    Terminating {
        deadline: Time,
    },
    Killed,
}

impl State {
    /// Whether it counts as capacity on the way.
    pub fn is_coming(self) -> bool {
        matches!(self, Self::Booting { .. } | Self::Preparing { .. } | Self::Checking { .. } | Self::Unreachable { .. })
    }

    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Draining { .. } | Self::Stopping { .. } | Self::Terminating { .. } | Self::Killed)
    }

    pub(super) fn deadline(self) -> Option<Time> {
        match self {
            Self::Booting { deadline }
            | Self::Preparing { deadline }
            | Self::Checking { deadline }
            | Self::Unreachable { deadline }
            | Self::Stopping { deadline }
            | Self::Terminating { deadline } => Some(deadline),
            Self::Draining { deadline } => deadline,
            Self::Working | Self::Serving | Self::Unready | Self::Frozen | Self::Killed => None,
        }
    }
}

/// What an instance is for. Only regular ones count as capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Regular,
    /// Frozen, or starting in order to be.
    Reserve,
    /// Starting beside a worn instance in the same number, which leaves when this one is ready.
    Successor,
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: InstanceId,
    /// Its place in the pool, which a successor takes over. Basic and manual instances are addressed by it.
    pub number: u32,
    pub state: State,
    pub in_flight: u32,
    pub upgraded: u32,
    pub answered: u64,
    pub launched: Time,
    pub usage: Option<Usage>,
    /// Whether `usage` was measured after it became ready, and so shows its full size.
    pub(super) is_sized: bool,
    /// An exclusive instance that failed is replaced once it has exited.
    pub(super) replace_on_exit: bool,
    /// It had its start request from an earlier proxy.
    pub(super) is_adopted: bool,
    pub(super) purpose: Purpose,
    /// In cores.
    pub(super) cpu_of_traffic: f64,
    pub(super) streaks: [Streak; 2],
    pub(super) ready: Option<Time>,
    pub(super) last_answer: Time,
    /// When it became ready, or a request last ended.
    pub(super) last_active: Time,
    pub(super) last_worker: usize,
}

impl Instance {
    pub(super) fn new(id: InstanceId, number: u32, purpose: Purpose, now: Time, deadline: Time) -> Self {
        Self {
            id,
            number,
            state: State::Booting { deadline },
            in_flight: 0,
            upgraded: 0,
            answered: 0,
            launched: now,
            usage: None,
            is_sized: false,
            replace_on_exit: false,
            is_adopted: false,
            purpose,
            cpu_of_traffic: 0.0,
            streaks: Default::default(),
            ready: None,
            last_answer: Time::ZERO,
            last_active: now,
            last_worker: 0,
        }
    }

    pub(super) fn is_serving(&self) -> bool {
        self.state == State::Serving
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_serving() && self.is_unused()
    }

    /// Its usage, once that no longer includes its boot.
    pub(super) fn settled_usage(&self) -> Option<Usage> {
        self.usage.filter(|_| self.is_sized)
    }

    pub(super) fn is_unused(&self) -> bool {
        matches!(self.state, State::Serving | State::Unready) && self.in_flight == 0 && self.upgraded == 0
    }

    pub(super) fn is_active(&self) -> bool {
        self.purpose == Purpose::Regular && !self.state.is_leaving()
    }

    pub(super) fn is_reserve(&self) -> bool {
        self.purpose == Purpose::Reserve && !self.state.is_leaving()
    }

    /// Whether it is the kind of instance that a request for `number` can go to.
    pub(super) fn matches(&self, number: Option<u32>) -> bool {
        number.is_none_or(|number| number == self.number)
    }
}
