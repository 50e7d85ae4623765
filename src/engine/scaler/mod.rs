//! Automatic scaling: how many instances to start, and how many to keep.

mod demand;
mod levels;
mod timings;

use std::time::Duration;

pub(super) use timings::Timings;

use super::queue::Queues;
use super::time::Alarm;
use super::{StartReason, Time};
use crate::config::Automatic;
use levels::Levels;

/// How long an instance other than the last outlives the load that needed it.
const SURPLUS_HOLD: Duration = Duration::from_secs(60);
/// The same, for those beyond `max_idle_instances`: just enough to ride out the gaps between requests.
const EXCESS_HOLD: Duration = Duration::from_secs(1);

pub(super) struct Load<'a> {
    pub in_flight: u32,
    pub serving: u32,
    /// Instances with an upgraded connection.
    pub pinned: u32,
    /// Running, and out of rotation.
    pub unready: u32,
    /// The cores that serving instances spend on traffic.
    pub cpu: f64,
    pub slots: u32,
    pub woken: bool,
    pub queues: &'a Queues,
    pub timings: &'a Timings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Decision {
    /// Start instances until this many are serving or on their way.
    pub want: u32,
    pub reason: StartReason,
    /// Retire idle instances beyond this many. Never below `want`.
    pub keep: u32,
}

#[derive(Debug, Default)]
pub(super) struct Scaler {
    levels: Levels,
}

impl Scaler {
    /// Sets `alarm` for when the decision would change with no new event.
    pub fn decide(&mut self, now: Time, settings: &Automatic, load: &Load<'_>, alarm: &mut Alarm) -> Decision {
        let (needed, load_reason) = demand::instances_needed(now, settings, load, alarm);
        let needed = if needed > 0 { needed + load.unready } else { 0 }.max(load.pinned);
        let with_spares = needed + settings.min_idle_instances;
        let (want, reason) = if settings.min_instances > with_spares {
            (settings.min_instances, StartReason::Minimum(settings.min_instances))
        } else if with_spares == 0 {
            (u32::from(load.woken), StartReason::Woken)
        } else if needed <= load.serving && settings.min_idle_instances > 0 {
            (with_spares, StartReason::Spare(settings.min_idle_instances))
        } else {
            (with_spares, load_reason)
        };
        let want = want.min(settings.max_instances);

        let hold = |level: u32| match level {
            _ if settings.max_idle_instances.is_some_and(|max_idle| level > needed + max_idle) => {
                settings.idle_timeout.min(EXCESS_HOLD)
            }
            1 => settings.idle_timeout,
            _ => settings.idle_timeout.min(SURPLUS_HOLD),
        };
        Decision { want, reason, keep: self.levels.keep(now, want, hold, alarm) }
    }

    /// After all instances were sent away, past load is no reason to keep their successors.
    pub fn forget_levels(&mut self) {
        self.levels = Levels::default();
    }
}
