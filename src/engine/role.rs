//! A version's part in its service: whether it has traffic, and how it takes traffic on and gives it up.

use std::time::Duration;

use super::{Action, Engine, Goal, Refusal, RetireReason, StartReason, Time};
use crate::config::{Basic, Scaling};

/// How long warmed instances are held once they have traffic, for the scaler to learn the load.
const HOLD: Duration = Duration::from_secs(10);
/// How long an unused instance stays in a version without traffic.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionRole {
    /// It has a share of the service's requests.
    Traffic,
    /// It runs only for requests that name it. No minimum, rule or standby applies.
    Addressed,
    /// It may not run beside the version that has the traffic.
    Barred,
    /// Its requests wait while a successor is tried in its place.
    Paused,
    /// For good.
    Closed,
}

/// Instances that are wanted ahead of their traffic.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hold {
    count: u32,
    /// `None` until the traffic comes.
    until: Option<Time>,
}

impl Engine {
    pub fn role(&self) -> VersionRole {
        self.role
    }

    /// The goal is reached when the instances that this sends away have gone.
    pub fn set_role(&mut self, now: Time, role: VersionRole) -> Goal {
        match (std::mem::replace(&mut self.role, role), role) {
            (VersionRole::Closed, _) => self.role = VersionRole::Closed,
            (_, VersionRole::Traffic) => {
                self.refill_after.get_or_insert(now);
                self.hold.iter_mut().for_each(|hold| _ = hold.until.get_or_insert(now + HOLD));
            }
            // It was warmed for a trial, and no traffic has followed.
            (VersionRole::Addressed | VersionRole::Barred, VersionRole::Addressed) => self.hold = None,
            (_, VersionRole::Paused) => _ = self.retire_all(now, RetireReason::MakingWay),
            (_, VersionRole::Addressed | VersionRole::Barred | VersionRole::Closed) => {
                self.retire_all(now, RetireReason::Superseded);
                while let Some((_, ticket)) = { self.queues.heads().next() } {
                    self.queues.remove(ticket);
                    self.actions.push_back(Action::Refuse(ticket, Refusal::Moved));
                }
            }
        }
        self.tick(now);
        Goal::GoneUpTo(self.last_id)
    }

    /// Starts `count` instances, or the minimum that will apply if that is more, and keeps them.
    pub fn warm(&mut self, now: Time, count: u32) -> Goal {
        let count = count.max(self.configured_minimum()).min(self.max_instances());
        self.hold = Some(Hold { count, until: (self.role == VersionRole::Traffic).then(|| now + HOLD) });
        self.backoffs.forgive_all();
        self.tick(now);
        Goal::Up(count)
    }

    /// For adopted instances.
    pub(super) fn hold_until_load_is_known(&mut self, now: Time) {
        if !self.scaling.is_numbered() {
            self.hold = Some(Hold { count: self.active(), until: Some(now + HOLD) });
        }
    }

    /// Returns how many instances are held.
    pub(super) fn keep_warm(&mut self, now: Time) -> u32 {
        self.hold.take_if(|hold| hold.until.is_some_and(|until| self.alarm.reached(now, until)));
        let count = self.hold.map_or(0, |hold| hold.count.min(self.max_instances()));
        if count > 0 {
            self.grow_to(now, count, StartReason::Warming);
        }
        count
    }

    /// How a version of any kind scales while it has no traffic.
    pub(super) fn on_demand(&self) -> Basic {
        let own = if let Scaling::Basic(basic) = &self.scaling { basic.idle_timeout } else { IDLE_TIMEOUT };
        Basic { max_instances: self.max_instances(), idle_timeout: own }
    }
}
