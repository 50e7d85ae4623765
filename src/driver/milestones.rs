//! When an instance reached each step of its start, and how much of that a request sat through.

use crate::engine::Time;
use crate::telemetry::Phases;

#[derive(Clone, Copy, Debug)]
pub(super) struct Milestones {
    pub launched: Time,
    pub spawned: Time,
    pub listening: Time,
    pub ready: Option<Time>,
    pub thawed: Option<Time>,
}

impl Milestones {
    pub fn new(launched: Time) -> Self {
        Self { launched, spawned: launched, listening: launched, ready: None, thawed: None }
    }

    /// The wait from `arrived` to `granted`, in phases that add up to it. `None` if the instance was ready before.
    pub fn phases(&self, arrived: Time, granted: Time) -> Option<Phases> {
        let thaw = || Phases { thawed: true, queued: granted - arrived, ..Phases::default() };
        self.of_start(arrived, granted).or_else(|| self.thawed.filter(|thawed| *thawed >= arrived).map(|_| thaw()))
    }

    pub fn of_start(&self, arrived: Time, granted: Time) -> Option<Phases> {
        let ready = self.ready.filter(|ready| *ready >= arrived)?;
        let part = |from: Time, to: Time| to - from.max(arrived);
        let (spawn, boot, prepare) =
            (part(self.launched, self.spawned), part(self.spawned, self.listening), part(self.listening, ready));
        Some(Phases {
            queued: (granted - arrived).saturating_sub(spawn + boot + prepare),
            spawn,
            boot,
            prepare,
            ..Phases::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_request_is_charged_only_for_what_it_waited_through() {
        let at = |millis| Time::ZERO + Duration::from_millis(millis);
        let start =
            Milestones { launched: at(10), spawned: at(12), listening: at(112), ready: Some(at(132)), thawed: None };
        let millis = |arrived, granted| {
            start
                .phases(at(arrived), at(granted))
                .map(|phases| [phases.queued, phases.spawn, phases.boot, phases.prepare].map(|time| time.as_millis()))
        };
        assert_eq!(millis(4, 132), Some([6, 2, 100, 20]));
        assert_eq!(millis(62, 140), Some([8, 0, 50, 20]));
        assert_eq!(millis(133, 150), None);
    }
}
