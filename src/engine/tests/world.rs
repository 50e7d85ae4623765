//! Scripted apps and clients around an engine, on a virtual clock in milliseconds.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use crate::engine::*;
use crate::testing::service;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// How the app behaves. `None` is never.
pub struct App {
    pub boot: Option<u64>,
    pub exits_on_boot: bool,
    pub preparation: Option<(u64, u16)>,
    pub stop_request: Option<u64>,
    pub exit: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Waiting(Ticket),
    /// Granted at this time, to this instance.
    Served(u64, u32),
    Refused(u64, Refusal),
    Cancelled,
}

enum Due {
    InstanceReport(InstanceId, InstanceReport),
    Finish(Slot, SlotOutcome),
}

pub struct World {
    pub engine: Engine,
    pub app: App,
    pub now: Time,
    pub fates: Vec<Fate>,
    pub orders: Vec<(u64, Order)>,
    pub launches: Vec<(u64, StartReason)>,
    pub notices: Vec<Notice>,
    pub resizes: Vec<Resize>,
    /// Requests in flight, as the apps count them.
    pub busy: HashMap<InstanceId, u32>,
    pub names: HashMap<InstanceId, u32>,
    waiting: HashMap<Ticket, (usize, u64, SlotOutcome)>,
    agenda: BTreeMap<(Time, usize), Due>,
    planned: usize,
}

impl World {
    pub fn new(yaml: &str) -> Self {
        Self::of(Arc::new(service(yaml)))
    }

    pub fn of(service: Arc<crate::config::Service>) -> Self {
        Self {
            engine: Engine::new(service, WallClock::new(Time::ZERO, "2027-01-04T00:00Z".parse().unwrap())),
            app: App {
                boot: Some(100),
                exits_on_boot: false,
                preparation: Some((10, 200)),
                stop_request: Some(10),
                exit: Some(10),
            },
            now: Time::ZERO,
            fates: Vec::new(),
            orders: Vec::new(),
            launches: Vec::new(),
            notices: Vec::new(),
            resizes: Vec::new(),
            busy: HashMap::new(),
            names: HashMap::new(),
            waiting: HashMap::new(),
            agenda: BTreeMap::new(),
            planned: 0,
        }
    }

    fn millis(&self) -> u64 {
        (self.now - Time::ZERO).as_millis() as u64
    }

    pub fn request(&mut self, takes: u64) -> usize {
        self.request_to(None, takes, SlotOutcome::Answered)
    }

    pub fn burst(&mut self, count: usize, takes: u64) -> Vec<usize> {
        (0..count).map(|_| self.request(takes)).collect()
    }

    pub fn request_to(&mut self, number: Option<u32>, takes: u64, outcome: SlotOutcome) -> usize {
        let request = self.fates.len();
        let fate = match self.engine.admit(self.now, Arrival { number, ..Arrival::default() }) {
            Admission::Granted(slot) => self.occupy(slot, takes, outcome),
            Admission::Refused(refusal) => Fate::Refused(self.millis(), refusal),
            Admission::Queued(ticket) => {
                self.waiting.insert(ticket, (request, takes, outcome));
                Fate::Waiting(ticket)
            }
        };
        self.fates.push(fate);
        self.carry_out();
        request
    }

    pub fn cancel(&mut self, request: usize) {
        if let Fate::Waiting(ticket) = self.fates[request] {
            self.waiting.remove(&ticket);
            self.fates[request] = Fate::Cancelled;
            self.engine.cancel(self.now, ticket);
            self.carry_out();
        }
    }

    pub fn crash(&mut self, id: InstanceId) {
        self.report(id, InstanceReport::Exited);
    }

    pub fn states(&self) -> Vec<State> {
        self.engine.instances().iter().map(|instance| instance.state).collect()
    }

    pub fn report(&mut self, id: InstanceId, report: InstanceReport) {
        self.engine.report(self.now, id, report);
        self.carry_out();
    }

    pub fn command(&mut self, command: Command) -> Result<Goal, CommandError> {
        let result = self.engine.command(self.now, command);
        self.carry_out();
        result
    }

    pub fn serving(&self) -> usize {
        self.engine.instances().iter().filter(|instance| instance.state == State::Serving).count()
    }

    pub fn run(&mut self, millis: u64) {
        self.run_watching(millis, |_| {});
    }

    pub fn run_watching(&mut self, millis: u64, watch: impl Fn(&Self)) {
        let end = self.now + ms(millis);
        if self.now == Time::ZERO {
            self.engine.tick(self.now);
            self.carry_out();
        }
        loop {
            watch(self);
            let due = self.agenda.first_key_value().map(|((at, _), _)| *at);
            let Some(next) = due.into_iter().chain(self.engine.deadline()).min().filter(|next| *next <= end) else {
                break;
            };
            self.now = next;
            match (due == Some(next)).then(|| self.agenda.pop_first()).flatten() {
                Some((_, Due::InstanceReport(id, report))) => self.engine.report(next, id, report),
                Some((_, Due::Finish(slot, outcome))) => {
                    *self.busy.entry(slot.instance).or_default() -= 1;
                    self.engine.release(next, slot, outcome, 0);
                }
                None => self.engine.tick(next),
            }
            self.carry_out();
        }
        self.now = end;
    }

    fn plan(&mut self, after: u64, due: Due) {
        self.planned += 1;
        self.agenda.insert((self.now + ms(after), self.planned), due);
    }

    fn plan_report(&mut self, after: Option<u64>, id: InstanceId, report: InstanceReport) {
        if let Some(after) = after {
            self.plan(after, Due::InstanceReport(id, report));
        }
    }

    fn occupy(&mut self, slot: Slot, takes: u64, outcome: SlotOutcome) -> Fate {
        *self.busy.entry(slot.instance).or_default() += 1;
        let fate = Fate::Served(self.millis(), self.names[&slot.instance]);
        self.plan(takes, Due::Finish(slot, outcome));
        fate
    }

    fn carry_out(&mut self) {
        while let Some(action) = self.engine.next_action() {
            match action {
                Action::Grant(ticket, slot) => {
                    let (request, takes, outcome) = self.waiting.remove(&ticket).expect("a ticket ends once");
                    assert!(
                        ticket.number.is_none_or(|number| number == self.names[&slot.instance]),
                        "granted the wrong number"
                    );
                    self.fates[request] = self.occupy(slot, takes, outcome);
                }
                Action::Refuse(ticket, refusal) => {
                    let (request, ..) = self.waiting.remove(&ticket).expect("a ticket ends once");
                    self.fates[request] = Fate::Refused(self.millis(), refusal);
                }
                Action::Launch { id, name, reason } => {
                    self.names.insert(id, name);
                    self.launches.push((self.millis(), reason));
                    self.plan_report(
                        self.app.boot,
                        id,
                        if self.app.exits_on_boot { InstanceReport::Exited } else { InstanceReport::Listening },
                    );
                }
                Action::Notice(notice) => self.notices.push(*notice),
                Action::Resized(resize) => self.resizes.push(*resize),
                Action::Remember { .. } => {}
                Action::Order(id, order) => {
                    self.orders.push((self.millis(), order));
                    self.obey(id, order);
                }
            }
        }
    }

    fn obey(&mut self, id: InstanceId, order: Order) {
        match order {
            Order::Prepare => {
                let (after, status) = self.app.preparation.unzip();
                self.plan_report(after, id, InstanceReport::Prepared(status));
            }
            Order::Probe => self.plan_report(self.app.boot, id, InstanceReport::Listening),
            Order::AskToStop => self.plan_report(self.app.stop_request, id, InstanceReport::StopRequestEnded),
            Order::Terminate => self.plan_report(self.app.exit, id, InstanceReport::Exited),
            Order::Kill => self.plan_report(Some(1), id, InstanceReport::Exited),
            Order::Drain(RetireReason::Idle(_)) => {
                assert_eq!(self.busy.get(&id).unwrap_or(&0), &0, "scale-in chose a busy instance")
            }
            Order::AwaitReadiness => {
                self.plan_report(self.app.boot, id, InstanceReport::Checked(CheckKind::Readiness, CheckResult::Passed))
            }
            Order::Freeze => assert_eq!(self.busy.get(&id).unwrap_or(&0), &0, "a busy instance was frozen"),
            Order::Serve | Order::Withdraw | Order::Thaw | Order::Drain(_) | Order::Fail { .. } => {}
        }
    }
}
