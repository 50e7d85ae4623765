//! One run, and its score.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use idlewake_loadgen::arrivals::Arrivals;
use idlewake_loadgen::{Spread, Times};
use jiff::Timestamp;
use serde::Serialize;
use slab::Slab;

use super::App;
use crate::config::{Scaling, Service};
use crate::engine::{
    self, Action, Admission, Arrival, CheckKind, CheckResult, Command, Engine, InstanceId, InstanceReport, LATE, Order,
    Policy, Slot, State, Time, Usage, WallClock,
};

const PLOT_POINTS: u32 = 600;
const USAGE_INTERVAL: Duration = Duration::from_millis(500);

pub struct Scenario {
    pub service: Arc<Service>,
    pub app: App,
    pub seed: u64,
    /// The date and time at which the arrivals begin.
    pub begins: Timestamp,
    /// Whether they find one instance ready.
    pub is_warm: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct SlotOutcome {
    pub requests: u64,
    /// All the seconds that instances exist and are not frozen, start-up included.
    pub instance_seconds: f64,
    /// The same, less the slot-seconds of requests over the slots of an instance.
    pub idle_instance_seconds: f64,
    /// Those that waited over 100 ms for a slot, or were refused.
    pub late_requests: u64,
    pub refused_requests: u64,
    pub starts: u64,
    pub wait_ms: Spread,
    #[serde(skip)]
    pub timeline: Vec<Interval>,
}

/// Means over one interval of a run.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub at_s: f64,
    pub rate: f64,
    pub late_rate: f64,
    pub instances: f64,
}

impl SlotOutcome {
    pub fn cost(&self, price: f64) -> f64 {
        self.idle_instance_seconds + price * self.late_requests as f64
    }
}

enum Due {
    Report(InstanceId, InstanceReport),
    Answer(Slot),
    Measure,
}

struct Run<F> {
    engine: Engine,
    app: App,
    service_time: F,
    now: Time,
    agenda: BinaryHeap<Reverse<(Time, usize)>>,
    due: Slab<Due>,
    unfinished: u64,
    running: u32,
    busy_seconds: f64,
    waits: Times,
    outcome: SlotOutcome,
}

impl Scenario {
    /// With no `rival`, it scales as in production.
    pub fn run(&self, arrivals: Arrivals, rival: Option<Box<dyn Policy>>) -> SlotOutcome {
        let lead = if self.is_warm { self.app.startup } else { Duration::ZERO };
        let origin = Time::ZERO + lead;
        let mut run = Run {
            engine: Engine::new(self.service.clone(), WallClock::new(origin, self.begins)),
            app: self.app,
            service_time: self.app.service_times(self.seed),
            now: Time::ZERO,
            agenda: BinaryHeap::new(),
            due: Slab::new(),
            unfinished: 0,
            running: 0,
            busy_seconds: 0.0,
            waits: Times::default(),
            outcome: SlotOutcome::default(),
        };
        if self.is_warm {
            let _ = run.engine.command(Time::ZERO, Command::Wake);
        }
        if matches!(&self.service.scaling, Scaling::Automatic(settings) if settings.needs_usage()) {
            run.plan(USAGE_INTERVAL, Due::Measure);
        }
        rival.into_iter().for_each(|rival| run.engine.replace_policy(rival));
        run.engine.tick(Time::ZERO);
        run.carry_out();
        run.advance_to(origin);
        run.outcome = SlotOutcome::default();

        let width = (arrivals.span / PLOT_POINTS).max(Duration::from_millis(100));
        let (mut times, mut before) = (arrivals.times.peekable(), SlotOutcome::default());
        let mut timeline = Vec::new();
        let mut elapsed = Duration::ZERO;
        while elapsed < arrivals.span || times.peek().is_some() {
            // The last interval takes the remainder. Alone, a sliver would show as a huge rate.
            let is_last = elapsed + width * 2 > arrivals.span;
            let end = if is_last { arrivals.span.max(elapsed + Duration::from_nanos(1)) } else { elapsed + width };
            while let Some(time) = times.next_if(|time| *time < end || end >= arrivals.span) {
                run.advance_to(origin + time);
                run.arrive();
            }
            run.advance_to(origin + end);
            let (seconds, after) = ((end - elapsed).as_secs_f64(), &run.outcome);
            timeline.push(Interval {
                at_s: elapsed.as_secs_f64() + seconds / 2.0,
                rate: (after.requests - before.requests) as f64 / seconds,
                late_rate: (after.late_requests - before.late_requests) as f64 / seconds,
                instances: (after.instance_seconds - before.instance_seconds) / seconds,
            });
            (before, elapsed) = (after.clone(), end);
        }
        while run.unfinished > 0 && run.step(None) {}
        let idle_instance_seconds = run.outcome.instance_seconds - run.busy_seconds / f64::from(self.service.slots);
        SlotOutcome { idle_instance_seconds, wait_ms: run.waits.spread(), timeline, ..run.outcome }
    }
}

impl<F: FnMut() -> Duration> Run<F> {
    fn advance_to(&mut self, time: Time) {
        while self.step(Some(time)) {}
        self.move_clock(time);
    }

    fn move_clock(&mut self, time: Time) {
        self.outcome.instance_seconds += f64::from(self.running) * time.seconds_since(self.now);
        self.now = self.now.max(time);
    }

    /// Does the next thing that is due by `limit`, if there is one.
    fn step(&mut self, limit: Option<Time>) -> bool {
        let planned = self.agenda.peek().map(|Reverse((time, _))| *time);
        let Some(next) = planned
            .into_iter()
            .chain(self.engine.deadline())
            .min()
            .filter(|next| limit.is_none_or(|limit| *next <= limit))
        else {
            return false;
        };
        self.move_clock(next);
        let due =
            (planned == Some(next)).then(|| self.agenda.pop()).flatten().map(|Reverse((_, key))| self.due.remove(key));
        match due {
            Some(Due::Report(id, report)) => {
                self.engine.report(next, id, report);
                self.recount();
            }
            Some(Due::Answer(slot)) => {
                self.unfinished -= 1;
                self.engine.release(next, slot, engine::SlotOutcome::Answered, 0);
            }
            Some(Due::Measure) => self.measure(),
            None => self.engine.tick(next),
        }
        self.carry_out();
        true
    }

    /// The share of slots in use stands for CPU.
    fn measure(&mut self) {
        let slots = f64::from(self.engine.service().slots);
        let serving = self.engine.instances().iter().filter(|instance| instance.state == State::Serving);
        for (id, cpu) in
            serving.map(|instance| (instance.id, f64::from(instance.in_flight) / slots)).collect::<Vec<_>>()
        {
            self.engine.report(self.now, id, InstanceReport::Measured(Usage { cpu, over: USAGE_INTERVAL, memory: 0 }));
        }
        self.plan(USAGE_INTERVAL, Due::Measure);
    }

    fn arrive(&mut self) {
        self.outcome.requests += 1;
        self.unfinished += 1;
        match self.engine.admit(self.now, Arrival::default()) {
            Admission::Granted(slot) => self.serve(slot),
            Admission::Refused(_) => self.refuse(),
            Admission::Queued(_) => {}
        }
        self.carry_out();
    }

    fn serve(&mut self, slot: Slot) {
        let (wait, time) = (slot.granted - slot.arrived, (self.service_time)());
        self.waits.record(wait);
        self.outcome.late_requests += u64::from(wait > LATE);
        self.busy_seconds += time.as_secs_f64();
        self.plan(time, Due::Answer(slot));
    }

    fn refuse(&mut self) {
        self.unfinished -= 1;
        self.outcome.late_requests += 1;
        self.outcome.refused_requests += 1;
    }

    fn plan(&mut self, after: Duration, due: Due) {
        self.agenda.push(Reverse((self.now + after, self.due.insert(due))));
    }

    /// The start-up time covers any lifecycle request, and stopping takes no time.
    fn carry_out(&mut self) {
        while let Some(action) = self.engine.next_action() {
            match action {
                Action::Grant(_, slot) => self.serve(slot),
                Action::Refuse(..) => self.refuse(),
                Action::Launch { id, .. } => {
                    self.outcome.starts += 1;
                    self.plan(self.app.startup, Due::Report(id, InstanceReport::Listening));
                    self.recount();
                }
                Action::Order(id, order) => self.obey(id, order),
                Action::Resized(_) | Action::Notice(_) | Action::Remember { .. } => {}
            }
        }
    }

    fn obey(&mut self, id: InstanceId, order: Order) {
        let report = match order {
            Order::Prepare => InstanceReport::Prepared(Some(200)),
            Order::AwaitReadiness => InstanceReport::Checked(CheckKind::Readiness, CheckResult::Passed),
            Order::AskToStop => InstanceReport::StopRequestEnded,
            Order::Terminate => InstanceReport::Exited,
            _ => return self.recount(),
        };
        self.plan(Duration::ZERO, Due::Report(id, report));
    }

    fn recount(&mut self) {
        self.running = self.engine.instances().iter().filter(|instance| instance.state != State::Frozen).count() as u32;
    }
}
