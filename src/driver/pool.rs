//! An engine behind a lock, with the sockets and tasks that belong to its instances.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, SetOnce, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::budget::Share;
use super::figures::Figures;
use super::idle::{ClientId, IdleConnections};
use super::milestones::Milestones;
use super::trouble::Trouble;
use super::{Context, FailureRecord, Overrides, Program, Unavailable, instance};
use crate::config::{Scaling, Service};
use crate::engine::{
    Action, Command, Duty, Engine, HISTORY_DAYS, InstanceId, Notice, Order, Refusal, Report, SLOT_SECONDS, Slot,
    StartReason, State, Ticket, Time, WallClock,
};
use crate::launcher::{Launcher, Survivor};
use crate::telemetry::{Condition, Entry, InstanceLog, Kind, Tally};
use crate::upstream::Address;

pub struct Pool {
    pub service: Arc<Service>,
    /// When its copy was taken. `None` for a version that is served from the folder itself.
    pub deployed: Option<jiff::Timestamp>,
    /// Why the last change to its files is not in force, to show to its developer.
    pub failed_change: Mutex<Option<String>>,
    pub tally: Tally,
    address: Mutex<Arc<PublicAddress>>,
    pub(super) launcher: Arc<dyn Launcher>,
    pub(super) variables: BTreeMap<String, String>,
    pub(super) first_overrides: Overrides,
    pub(super) context: Arc<Context>,
    pub(super) program: SetOnce<Result<Program, Unavailable>>,
    pub(super) state: Mutex<PoolState>,
    /// Tells waiting commands that an instance moved on.
    pub(super) progress: Notify,
    pub(super) rearm: Notify,
    epoch: Instant,
}

/// What a pool needs of the proxy around it.
pub struct Equipment {
    pub launcher: Arc<dyn Launcher>,
    pub address: PublicAddress,
    /// For its instances.
    pub variables: BTreeMap<String, String>,
}

/// What a service's users type.
#[derive(PartialEq, Eq)]
pub struct PublicAddress {
    pub scheme: &'static str,
    pub authority: String,
    /// Reaches this version: the service's own URL, if the version has traffic.
    pub url: String,
}

pub(super) struct PoolState {
    pub engine: Engine,
    pub waiters: HashMap<Ticket, oneshot::Sender<Result<Slot, Refusal>>>,
    pub links: BTreeMap<InstanceId, Link>,
    /// Adopted, until their tasks take them up.
    pub survivors: Vec<Survivor>,
    pub share: Share,
    pub figures: Figures,
    pub trouble: Trouble,
    pub last_decision: Option<String>,
    pub failures: u64,
    pub last_failure: Option<FailureRecord>,
    /// When the timer task will next wake.
    armed: Option<Time>,
}

/// Our hold on one instance.
pub(super) struct Link {
    pub name: u32,
    pub pid: Option<u32>,
    pub node: Option<String>,
    pub address: Option<Address>,
    /// Present while it serves. Otherwise a connection could block a single-threaded app's stop request.
    pub idle: Option<IdleConnections>,
    /// Orders to freeze that the launcher has yet to confirm.
    pub freezes_under_way: u32,
    pub milestones: Milestones,
    pub log: Arc<InstanceLog>,
    /// Whether a request has yet been chosen to have its response logged as the first.
    pub first_is_taken: bool,
    orders: UnboundedSender<Order>,
}

impl PoolState {
    /// Closes idle connections until the instance has no more than `most`, counting those in use.
    pub fn limit_connections(&mut self, id: InstanceId, most: u32) {
        let instance = self.engine.instances().iter().find(|instance| instance.id == id);
        let in_flight = instance.map_or(0, |instance| instance.in_flight);
        if let Some(idle) = self.links.get_mut(&id).and_then(|link| link.idle.as_mut()) {
            idle.keep_at_most(most.saturating_sub(in_flight) as usize);
        }
    }

    fn count_running(&mut self, now: Time) {
        let running = self.engine.instances().iter().filter(|instance| instance.state != State::Frozen);
        self.figures.set_running(now, running.count() as u32);
    }
}

impl Pool {
    /// It has no traffic, and runs nothing until it is [opened](Self::open).
    pub fn new(
        service: Arc<Service>,
        deployed: Option<jiff::Timestamp>,
        overrides: Overrides,
        equipment: Equipment,
        context: Arc<Context>,
    ) -> anyhow::Result<Arc<Self>> {
        let mut state = PoolState {
            engine: Engine::new(service.clone(), WallClock::new(Time::ZERO, jiff::Timestamp::now())),
            waiters: HashMap::new(),
            links: BTreeMap::new(),
            survivors: Vec::new(),
            share: Share::default(),
            figures: Figures::default(),
            trouble: Trouble::default(),
            last_decision: None,
            failures: 0,
            last_failure: None,
            armed: None,
        };
        let automatic =
            if let Scaling::Automatic(automatic) = &service.scaling { Some(automatic.clone()) } else { None };
        if automatic.as_ref().is_some_and(|automatic| automatic.predictive.is_some()) {
            state.engine.restore_history(context.database.load_history(&service.id.service)?);
        }
        if let Some(count) = overrides.count_for(&service.scaling) {
            state.engine.restore_count(count);
        }
        state.engine.command(Time::ZERO, Command::Stop)?;
        state.engine.set_duty(Time::ZERO, Duty::Addressed);
        let pool = Arc::new(Self {
            service,
            deployed,
            failed_change: Mutex::default(),
            tally: Tally::default(),
            address: Mutex::new(equipment.address.into()),
            launcher: equipment.launcher,
            variables: equipment.variables,
            first_overrides: overrides,
            context,
            program: SetOnce::new(),
            state: Mutex::new(state),
            progress: Notify::new(),
            rearm: Notify::new(),
            epoch: Instant::now(),
        });
        let mut readers = JoinSet::new();
        for metric in automatic.iter().flat_map(|automatic| &automatic.metrics) {
            if let Some(url) = &metric.url {
                readers.spawn(pool.clone().read_metric_forever(metric.clone(), url.clone()));
            }
        }
        let (key, kept) = (pool.context.pools.lock().insert(pool.clone()), pool.clone());
        tokio::spawn(async move {
            kept.keep_time().await;
            kept.context.pools.lock().remove(key);
            drop(readers);
        });
        Ok(pool)
    }

    pub fn address(&self) -> Arc<PublicAddress> {
        self.address.lock().clone()
    }

    pub fn set_address(&self, address: PublicAddress) {
        *self.address.lock() = address.into();
    }

    /// Logs something about the version as a whole.
    pub fn note(&self, kind: Kind, message: &str) {
        self.context.telemetry.record(Entry::now(&self.service.id, None, kind, message));
    }

    /// An app that serves no more connections than it has slots could not take the probe's beside ours.
    pub(super) fn make_way_for_probe(&self, id: InstanceId) {
        self.state.lock().limit_connections(id, self.service.slots.saturating_sub(1));
    }

    pub fn close_connections_of(&self, client: ClientId) {
        for idle in self.state.lock().links.values_mut().filter_map(|link| link.idle.as_mut()) {
            idle.close_those_of(client);
        }
    }

    /// `memory_budget` is this machine's.
    pub(super) fn is_budgeted(&self) -> bool {
        self.service.nomad.is_none()
    }

    pub(super) fn now(&self) -> Time {
        Time::ZERO + self.epoch.elapsed()
    }

    pub(super) fn instant(&self, time: Time) -> Instant {
        self.epoch + (time - Time::ZERO)
    }

    /// Every change goes through here, so that no action is left waiting.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut PoolState, Time) -> T) -> T {
        self.update_for(None, change)
    }

    /// `request` is named in the log if the change wakes an instance.
    pub(super) fn update_for<T>(
        self: &Arc<Self>,
        request: Option<&dyn Display>,
        change: impl FnOnce(&mut PoolState, Time) -> T,
    ) -> T {
        let mut state = self.state.lock();
        // Read under the lock, so that the engine never sees time go backwards.
        let now = self.now();
        let budget = &self.context.budget;
        state.engine.set_memory_room(if self.is_budgeted() { budget.room() } else { u64::MAX });
        let result = change(&mut state, now);
        while let Some(action) = state.engine.next_action() {
            self.carry_out(&mut state, now, action, request);
        }
        let waiting = state.waiters.len() as u32;
        state.figures.set_waiting(now, waiting);
        if waiting > 0 {
            self.watch_queue(&mut state);
        }
        budget.note_shortage(&mut state);
        let deadline = state.engine.deadline();
        self.wake_by(&mut state, deadline);
        result
    }

    pub(super) fn report(self: &Arc<Self>, id: InstanceId, report: Report) {
        self.update(|state, now| {
            state.engine.report(now, id, report);
            self.context.budget.recount(self, state);
            state.count_running(now);
        });
        self.progress.notify_waiters();
    }

    /// Under steady traffic deadlines only move later, so the timer task is left asleep.
    pub(super) fn wake_by(&self, state: &mut PoolState, deadline: Option<Time>) {
        if deadline.is_some_and(|deadline| state.armed.is_none_or(|armed| deadline < armed)) {
            state.armed = deadline;
            self.rearm.notify_one();
        }
    }

    fn carry_out(self: &Arc<Self>, state: &mut PoolState, now: Time, action: Action, request: Option<&dyn Display>) {
        // A waiter takes itself off the list before it stops listening, so these sends arrive.
        let mut answer = |ticket, answer| _ = state.waiters.remove(&ticket).map(|waiter| waiter.send(answer));
        match action {
            Action::Grant(ticket, slot) => answer(ticket, Ok(slot)),
            Action::Refuse(ticket, refusal) => answer(ticket, Err(refusal)),
            Action::Launch { id, name, reason } => {
                let why = match (reason, request) {
                    (StartReason::FirstRequest | StartReason::Addressed, Some(request)) => {
                        format!("{reason}: {request}")
                    }
                    _ => reason.to_string(),
                };
                let (orders, inbox) = unbounded_channel();
                let log =
                    Arc::new(InstanceLog::new(self.context.telemetry.clone(), self.service.id.clone(), Some(name)));
                let milestones = Milestones::new(now);
                state.links.insert(
                    id,
                    Link {
                        name,
                        pid: None,
                        node: None,
                        address: None,
                        idle: None,
                        milestones,
                        log: log.clone(),
                        first_is_taken: false,
                        freezes_under_way: 0,
                        orders,
                    },
                );
                self.context.budget.recount(self, state);
                state.count_running(now);
                self.context.control.spawn(instance::run(self.clone(), id, name, log, why, inbox));
            }
            Action::Resized(resize) => {
                let entry = Entry::now(&self.service.id, None, Kind::Scaled, &resize.to_string());
                state.figures.decided(&resize);
                state.last_decision = Some(entry.message.clone());
                self.record_later(Entry { decision: Some(Box::new((&*resize).into())), ..entry });
            }
            Action::Notice(notice) => {
                match *notice {
                    Notice::Unreadable { .. } => self.raise(state, Condition::MetricUnavailable, &notice.to_string()),
                    Notice::Readable => state.trouble.clear(Condition::MetricUnavailable),
                    _ => {}
                }
                self.record_later(Entry::now(&self.service.id, None, Kind::Scaler, &notice.to_string()))
            }
            Action::Remember { slot, load } => {
                let pool = self.clone();
                self.context.control.spawn_blocking(move || {
                    let oldest = slot - HISTORY_DAYS * 86_400 / SLOT_SECONDS;
                    if let Err(error) =
                        pool.context.database.remember_load(&pool.service.id.service, slot, load, oldest)
                    {
                        tracing::warn!("cannot store the history of {}: {error}", pool.service.id);
                    }
                });
            }
            Action::Order(id, order) => {
                state.count_running(now);
                if let Some(link) = state.links.get_mut(&id) {
                    link.idle = matches!(order, Order::Serve | Order::Thaw).then(IdleConnections::default);
                    match order {
                        Order::Serve => _ = link.milestones.ready.get_or_insert(now),
                        Order::Thaw => link.milestones.thawed = Some(now),
                        Order::Freeze => link.freezes_under_way += 1,
                        _ => {}
                    }
                    let _ = link.orders.send(order);
                }
            }
        }
    }

    /// Not under the lock, nor on a worker.
    fn record_later(&self, entry: Entry) {
        let telemetry = self.context.telemetry.clone();
        self.context.control.spawn(async move { telemetry.record(entry) });
    }

    /// Until the pool is closed and empty.
    async fn keep_time(self: &Arc<Self>) {
        loop {
            let armed = match &*self.state.lock() {
                state if state.engine.duty() == Duty::Closed && state.links.is_empty() => return,
                state => state.armed,
            };
            let Some(deadline) = armed else {
                self.rearm.notified().await;
                continue;
            };
            if tokio::time::timeout_at(self.instant(deadline), self.rearm.notified()).await.is_err() {
                self.update(|state, now| {
                    state.engine.set_clock(WallClock::new(now, jiff::Timestamp::now()));
                    state.engine.tick(now);
                    let idle = state.links.values_mut().filter_map(|link| link.idle.as_mut());
                    let expiries = idle.filter_map(|idle| {
                        idle.close_expired(now);
                        idle.next_expiry()
                    });
                    state.armed = expiries.chain(state.engine.deadline()).min();
                });
                self.progress.notify_waiters();
            }
        }
    }
}
