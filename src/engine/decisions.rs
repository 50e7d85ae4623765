//! Each change in the count, followed until it has taken effect or failed.

use std::fmt;
use std::time::Duration;

use super::{Action, Engine, Failure, InstanceId, Order, RetireReason, StartReason, Time};
use crate::config::duration::show;

#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    pub trigger: Trigger,
    pub before: u32,
    pub after: u32,
    pub in_flight: u32,
    pub waiting: usize,
    pub decided: Time,
    /// Until the last of its instances was ready, or gone.
    pub took: Duration,
    pub failure: Option<Failure>,
    instances: Vec<InstanceId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    Out(StartReason),
    In(RetireReason),
}

/// Something that the scaler found, or decided against.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Profile(String),
    RuleMet { rule: String, value: String, from: u32, to: u32 },
    Flapping { rule: String, from: u32, to: u32 },
    Unreadable { metric: String, count: u32 },
    Readable,
    HiddenQueue { at_once: u32, slots: u32 },
    Saturated { instances: u32, throughput: f64 },
}

impl Engine {
    /// Notes what the actions from `first_action` on did to the count, which was `before`.
    pub(super) fn note_resize(&mut self, now: Time, trigger: Trigger, before: u32, first_action: usize) {
        let after = self.active();
        if after == before {
            return;
        }
        let touched = self.actions.range(first_action..).filter_map(|action| match action {
            Action::Launch { id, .. } | Action::Order(id, Order::Drain(_) | Order::Thaw | Order::Freeze) => Some(*id),
            _ => None,
        });
        let (in_flight, waiting) =
            (self.instances.iter().map(|instance| instance.in_flight).sum(), self.queues.len(None));
        self.resizes.push(Resize {
            trigger,
            before,
            after,
            in_flight,
            waiting,
            decided: now,
            took: Duration::ZERO,
            failure: None,
            instances: touched.collect(),
        });
    }

    pub(super) fn blame_resize(&mut self, id: InstanceId, failure: Failure) {
        self.resizes
            .iter_mut()
            .filter(|resize| resize.instances.contains(&id))
            .for_each(|resize| resize.failure = Some(failure));
    }

    pub(super) fn settle_resizes(&mut self, now: Time) {
        let instances = &self.instances;
        let is_moving = |id: &InstanceId| {
            instances
                .iter()
                .any(|instance| instance.id == *id && (instance.state.is_coming() || instance.state.is_leaving()))
        };
        for resize in self.resizes.extract_if(.., |resize| !resize.instances.iter().any(is_moving)) {
            self.actions.push_back(Action::Resized(Box::new(Resize { took: now - resize.decided, ..resize })));
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Out(reason) => reason.fmt(f),
            Self::In(reason) => reason.fmt(f),
        }
    }
}

impl fmt::Display for Resize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { trigger, before, after, in_flight, waiting, took, failure, .. } = self;
        match failure {
            None => write!(f, "scaled from {before} to {after} in {}", show(*took)),
            Some(failure) => write!(f, "scaling from {before} to {after} failed after {} ({failure})", show(*took)),
        }?;
        write!(f, ", with {in_flight} in flight and {waiting} waiting: {trigger}")
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Profile(name) => write!(f, "the profile `{name}` is now in force"),
            Self::RuleMet { rule, value, from, to } => {
                write!(f, "from {from} to {to}, by the rule `{rule}`, at {value}")
            }
            Self::Flapping { rule, from, to } if from == to => {
                write!(f, "staying at {from}: scaling in would flap, by meeting the rule `{rule}`")
            }
            Self::Flapping { rule, from, to } => {
                write!(f, "from {from} only to {to}: going further would flap, by meeting the rule `{rule}`")
            }
            Self::Unreadable { metric, count } => {
                write!(f, "the metric `{metric}` cannot be read; holding {count} until it can")
            }
            Self::Readable => write!(f, "every metric can be read again"),
            Self::HiddenQueue { at_once, slots } => write!(
                f,
                "latency rises with concurrency: an instance has {slots} slots, and seems to serve {at_once} at once. Scaling on that; \
                 set max_concurrent_requests to {at_once}, or give the app more threads or workers"
            ),
            Self::Saturated { instances, throughput } => write!(
                f,
                "more instances have not raised throughput above {throughput:.0} a second, so none is added beyond {instances} for now; \
                 the limit is one that they share, such as the machine's cores or a database"
            ),
        }
    }
}
