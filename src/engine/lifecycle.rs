//! The steps of an instance's life, from launch to exit.

use std::time::Duration;

use super::instance::Purpose;
use super::{
    Action, CheckKind, CheckResult, Engine, Failure, Instance, InstanceId, InstanceReport, Mode, Order, RetireReason,
    StartReason, State, Time,
};
use crate::config::Preparation;

/// An instance that lasted this long was no part of a crash loop.
pub const STABLE_AFTER: Duration = Duration::from_secs(10);
const RELAUNCH_PAUSE: Duration = Duration::from_millis(500);

impl Engine {
    pub fn report(&mut self, now: Time, id: InstanceId, report: InstanceReport) {
        let Some(index) = self.index_of(id) else { return };
        let preparation = &self.service.lifecycle.preparation;
        match (self.instances[index].state, report) {
            (State::Booting { deadline }, InstanceReport::Listening)
                if preparation.is_some() && !self.instances[index].is_adopted =>
            {
                self.enter(index, State::Preparing { deadline }, Order::Prepare);
            }
            (State::Booting { .. }, InstanceReport::Listening) => self.prepared(now, index),
            (State::Unreachable { .. }, InstanceReport::Listening)
            | (State::Checking { .. }, InstanceReport::Checked(CheckKind::Readiness, CheckResult::Passed)) => {
                self.serve(now, index)
            }
            (_, InstanceReport::Checked(kind, result)) => self.checked(now, index, kind, result),
            (_, InstanceReport::Measured(usage)) => self.measured(now, index, usage),
            (_, InstanceReport::NotLaunched) => {
                self.launch_after = now + RELAUNCH_PAUSE;
                self.instances.remove(index);
            }
            (State::Preparing { .. } | State::Working, InstanceReport::Prepared(status)) => {
                if matches!(preparation, Some(Preparation::Warmup(_))) || matches!(status, Some(200..300 | 404)) {
                    self.prepared(now, index);
                } else {
                    self.fail(now, index, Failure::StartRequest(status));
                }
            }
            (State::Stopping { .. }, InstanceReport::StopRequestEnded) => self.terminate(now, index),
            (_, InstanceReport::InDoubt) => self.lose_contact(now, index),
            (state, InstanceReport::Exited | InstanceReport::NoCapacity) => {
                match state {
                    _ if report == InstanceReport::NoCapacity => self.record(now, index, Failure::NoCapacity),
                    State::Booting { .. } | State::Preparing { .. } | State::Checking { .. } => {
                        self.record(now, index, Failure::ExitedWhileStarting)
                    }
                    _ if !state.is_leaving() => self.record(now, index, Failure::Crashed),
                    _ => {}
                }
                let gone = self.instances.remove(index);
                if gone.is_active() {
                    self.promote_successor(gone.number);
                }
                if gone.replace_on_exit {
                    self.try_launch(now, gone.number, StartReason::Replacement);
                }
            }
            // The instance moved on while the news was on its way.
            _ => {}
        }
        self.tick(now);
    }

    /// Takes over an instance that is running already, if there is a number for it. Names must rise.
    pub fn adopt(&mut self, now: Time, name: u32) -> bool {
        let number = if self.scaling.is_numbered() { name } else { self.instances.len() as u32 };
        if number >= self.max_instances() {
            return false;
        }
        if !self.scaling.is_numbered() {
            self.last_id.0 = self.last_id.0.max(name.saturating_sub(1));
        }
        self.launch(now, number, StartReason::Adopted);
        self.hold_until_load_is_known(now);
        true
    }

    pub(super) fn launch(&mut self, now: Time, number: u32, reason: StartReason) {
        let purpose = match reason {
            StartReason::Standby(_) => Purpose::Reserve,
            StartReason::Recycling => Purpose::Successor,
            _ => Purpose::Regular,
        };
        self.last_id.0 += 1;
        let id = self.last_id;
        let at = self.instances.partition_point(|instance| instance.number <= number);
        self.instances.insert(at, Instance::new(id, number, purpose, now, now + self.service.lifecycle.start_timeout));
        self.instances[at].is_adopted = reason == StartReason::Adopted;
        let name = if self.scaling.is_numbered() { number } else { id.0 };
        self.actions.push_back(Action::Launch { id, name, reason });
    }

    pub(super) fn advance_lifecycles(&mut self, now: Time) {
        for index in 0..self.instances.len() {
            let Instance { state, in_flight, .. } = self.instances[index];
            let drained = in_flight == 0 && matches!(state, State::Draining { .. });
            if !drained && state.deadline().is_none_or(|deadline| now < deadline) {
                continue;
            }
            let lifecycle = &self.service.lifecycle;
            match state {
                State::Booting { .. } | State::Unreachable { .. } => {
                    self.fail(now, index, Failure::NotListening(lifecycle.start_timeout))
                }
                State::Preparing { .. } => match lifecycle.preparation {
                    Some(Preparation::Start(_)) => self.instances[index].state = State::Working,
                    _ => self.prepared(now, index),
                },
                State::Checking { .. } => self.fail(now, index, Failure::NotReady(lifecycle.start_timeout)),
                State::Draining { .. } => self.ask_to_stop(now, index),
                State::Stopping { .. } => self.terminate(now, index),
                State::Terminating { .. } => self.enter(index, State::Killed, Order::Kill),
                State::Working | State::Serving | State::Unready | State::Frozen | State::Killed => {}
            }
        }
    }

    /// Takes an instance out of rotation, and sets it on its way out.
    pub(super) fn retire(&mut self, now: Time, index: usize, reason: RetireReason) {
        let Instance { state, in_flight, number, purpose, .. } = self.instances[index];
        let drain_timeout = self.service.lifecycle.drain_timeout;
        let deadline = match reason {
            RetireReason::Stop
            | RetireReason::Quota
            | RetireReason::Wedged
            | RetireReason::Failed
            | RetireReason::MakingWay => Some(now + drain_timeout),
            // No successor can start until it has gone.
            RetireReason::Recycled | RetireReason::Sleep if self.service.exclusive => Some(now + drain_timeout),
            // Nothing waits for it, but a stream must not keep old code running for ever.
            RetireReason::Superseded => Some(now + drain_timeout.max(self.service.limits.request_timeout)),
            _ => None,
        };
        if let State::Draining { deadline: earlier } = state {
            self.instances[index].state = State::Draining { deadline: earlier.into_iter().chain(deadline).min() };
        }
        if state.is_leaving() {
            self.instances[index].replace_on_exit = false;
            return;
        }
        match purpose {
            Purpose::Regular => self.promote_successor(number),
            Purpose::Reserve | Purpose::Successor => self.instances[index].purpose = Purpose::Regular,
        }
        self.enter(index, State::Draining { deadline }, Order::Drain(reason));
        if in_flight == 0 {
            let can_answer = match state {
                State::Booting { .. } | State::Unreachable { .. } => false,
                State::Preparing { .. } | State::Working => reason != RetireReason::Failed,
                _ => true,
            };
            if can_answer { self.ask_to_stop(now, index) } else { self.terminate(now, index) }
        }
    }

    pub(super) fn lose_contact(&mut self, now: Time, index: usize) {
        if self.instances[index].is_serving() {
            self.enter(
                index,
                State::Unreachable { deadline: now + self.service.lifecycle.start_timeout },
                Order::Probe,
            );
        }
    }

    fn prepared(&mut self, now: Time, index: usize) {
        if self.service.health.readiness.is_none() {
            return self.serve(now, index);
        }
        // A start request that outlasted the limit leaves the check a limit of its own.
        let unspent = self.instances[index].state.deadline().filter(|deadline| *deadline > now);
        let deadline = unspent.unwrap_or(now + self.service.lifecycle.start_timeout);
        self.enter(index, State::Checking { deadline }, Order::AwaitReadiness);
    }

    fn serve(&mut self, now: Time, index: usize) {
        let instance = &mut self.instances[index];
        if instance.ready.is_none() {
            instance.ready = Some(now);
            self.meters.started(now - instance.launched);
        }
        instance.last_active = now;
        let (number, purpose) = (instance.number, instance.purpose);
        self.enter(index, State::Serving, Order::Serve);
        match purpose {
            Purpose::Regular => {
                self.refill_after.get_or_insert(now);
                self.end_waking();
            }
            Purpose::Reserve => self.freeze(index),
            Purpose::Successor => {
                if let Some(old) =
                    self.instances.iter().position(|instance| instance.number == number && instance.is_active())
                {
                    // Being replaced is no activity.
                    self.instances[index].last_active = self.instances[old].last_active;
                    self.retire(now, old, RetireReason::Recycled);
                }
            }
        }
    }

    fn ask_to_stop(&mut self, now: Time, index: usize) {
        let lifecycle = &self.service.lifecycle;
        match lifecycle.stop_path {
            Some(_) => self.enter(index, State::Stopping { deadline: now + lifecycle.stop_timeout }, Order::AskToStop),
            None => self.terminate(now, index),
        }
    }

    fn terminate(&mut self, now: Time, index: usize) {
        self.enter(index, State::Terminating { deadline: now + self.service.lifecycle.stop_grace }, Order::Terminate);
    }

    pub(super) fn fail(&mut self, now: Time, index: usize, failure: Failure) {
        self.record(now, index, failure);
        self.retire(now, index, RetireReason::Failed);
    }

    fn record(&mut self, now: Time, index: usize, failure: Failure) {
        let Instance { id, number, launched, ready, state, .. } = self.instances[index];
        let up_since = ready.or((state == State::Working).then_some(launched));
        if up_since.is_some_and(|since| now - since >= STABLE_AFTER) {
            self.backoffs.forgive(number);
        }
        self.blame_resize(id, failure);
        let retry_in = self.backoffs.fail(now, number, failure);
        self.actions.push_back(Action::Order(id, Order::Fail { failure, retry_in }));
        self.end_waking();
    }

    pub(super) fn end_waking(&mut self) {
        if self.mode == Mode::Waking {
            self.mode = Mode::Running;
        }
    }

    pub(super) fn enter(&mut self, index: usize, state: State, order: Order) {
        let instance = &mut self.instances[index];
        instance.state = state;
        self.actions.push_back(Action::Order(instance.id, order));
    }
}
