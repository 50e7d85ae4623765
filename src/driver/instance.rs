//! The task that follows one instance: orders from the engine one way, news from the launcher the other.

use std::future::pending;
use std::pin::Pin;
use std::sync::Arc;

use http::uri::PathAndQuery;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;

use super::checks::Checker;
use super::pool::Link;
use super::{FailureRecord, Pool, environment, lifecycle_request};
use crate::config::duration::show;
use crate::engine::{Failure, InstanceId, Order, Report, STABLE_AFTER};
use crate::launcher::{Ending, Launch, News, Process, Signal, Streams};
use crate::telemetry::{Condition, InstanceLog, Kind};
use crate::upstream::Address;

type Task<T> = Pin<Box<dyn Future<Output = T> + Send>>;

fn never<T: Send + 'static>() -> Task<T> {
    Box::pin(pending())
}

struct Follower {
    pool: Arc<Pool>,
    id: InstanceId,
    name: u32,
    log: Arc<InstanceLog>,
    signals: UnboundedSender<Signal>,
    launched: Instant,
    address: Option<Address>,
    /// A lifecycle request, or the wait for readiness. The next order ends it.
    errand: Task<Report>,
    /// Runs while the instance is in rotation, or withdrawn from it.
    checks: Option<Task<()>>,
    has_served: bool,
    is_adopted: bool,
    /// After failures, when this instance will have lasted long enough to end them.
    stability: Task<()>,
    /// What may explain why it never listens.
    wrong_port: Option<String>,
    failure: Option<Failure>,
    ending: Option<Ending>,
}

pub(super) async fn run(
    pool: Arc<Pool>,
    id: InstanceId,
    name: u32,
    log: Arc<InstanceLog>,
    why: String,
    mut orders: UnboundedReceiver<Order>,
) {
    // The engine is stopped until there is one.
    let Some(Ok(program)) = pool.program() else { return };
    let (streams, survivor) = (
        Streams::Log(log.clone()),
        pool.state.lock().survivors.extract_if(.., |survivor| survivor.name == name).next(),
    );
    let is_adopted = survivor.is_some();
    let Process { signals, mut news } = match survivor {
        Some(survivor) => (survivor.resume)(streams),
        None => pool.launcher.launch(Launch {
            service: pool.service.clone(),
            command: program.entrypoint.clone(),
            variables: environment::variables(&pool, program, name),
            own_folder: None,
            streams,
        }),
    };
    // The launcher's task goes first: a request is waiting on it.
    tokio::task::yield_now().await;
    log.event(Kind::Starting, &format!("starting: {why}"));
    let lineup = pool.context.lineup();
    pool.service.uses.iter().filter_map(|used| lineup.versions_of(used).first()).for_each(Pool::nudge);
    drop(lineup);
    let mut follower = Follower {
        pool,
        id,
        name,
        log,
        signals,
        launched: Instant::now(),
        address: None,
        errand: never(),
        checks: None,
        has_served: false,
        is_adopted,
        stability: never(),
        wrong_port: None,
        failure: None,
        ending: None,
    };
    while follower.ending.is_none() {
        let Follower { errand, checks, stability, .. } = &mut follower;
        tokio::select! {
            biased;
            Some(order) = orders.recv() => follower.obey(order),
            news = news.recv() => follower.hear(news.unwrap_or_else(|| News::Ended(Ending::lost()))),
            report = errand => {
                follower.errand = never();
                follower.pool.report(id, report);
            }
            () = stability => {
                follower.stability = never();
                follower.pool.state.lock().trouble.note_stability();
            }
            () = async { checks.as_mut().unwrap_or(&mut never()).await } => {}
        }
    }
    follower.end(orders);
}

impl Follower {
    fn hear(&mut self, news: News) {
        match news {
            News::Placed { node } => self.edit_link(|link| link.node = Some(node)),
            News::Spawned { pid } => {
                self.edit_link(|link| (link.pid, link.milestones.spawned) = (pid, self.pool.now()));
                if !self.pool.service.serves_http() {
                    self.edit_link(|link| link.milestones.listening = link.milestones.spawned);
                    self.pool.report(self.id, Report::Listening);
                }
            }
            News::Listening(address) => {
                let is_first = self.address.replace(address.clone()).is_none();
                self.edit_link(|link| {
                    link.address = Some(address);
                    link.idle.iter_mut().for_each(|idle| idle.close_all());
                    if is_first {
                        link.milestones.listening = self.pool.now();
                    }
                });
                self.pool.report(self.id, Report::Listening);
            }
            News::WrongPort { expected, actual } => {
                let hint = format!(
                    "it listens on port {actual}, but $PORT is {expected}; pass it $PORT in the entrypoint (as with --port $PORT), or set `port: {actual}`"
                );
                self.log.event(Kind::Notice, self.wrong_port.insert(hint));
            }
            News::Notice(text) => self.log.event(Kind::Notice, &text),
            News::Frozen => self.edit_link(|link| link.freezes_under_way -= 1),
            News::Measured(usage) => self.pool.report(self.id, Report::Measured(usage)),
            News::Ended(ending) => self.ending = Some(ending),
        }
    }

    fn end(mut self, mut orders: UnboundedReceiver<Order>) {
        self.pool.report(
            self.id,
            match self.ending {
                Some(Ending::Exhausted(_)) => Report::NotLaunched,
                Some(Ending::NoCapacity(_)) => Report::NoCapacity,
                _ => Report::Exited,
            },
        );
        self.pool.state.lock().links.remove(&self.id);
        while let Ok(order) = orders.try_recv() {
            self.obey(order);
        }
        if let Some(failure) = self.failure {
            self.publish(failure);
        }
        self.pool.rearm.notify_one();
        match (&self.ending, self.failure, &mut *self.pool.state.lock()) {
            (Some(Ending::Exhausted(cause)), _, state) => self.pool.raise(state, Condition::StartFailed, cause),
            (_, None, state) if self.has_served => state.trouble.note_stability(),
            _ => {}
        }
        if let Some(ending) = &self.ending {
            self.log.event(Kind::Ended, &format!("ended: {ending}"));
        }
    }

    fn obey(&mut self, order: Order) {
        let pool = self.pool.clone();
        let lifecycle = &pool.service.lifecycle;
        self.errand = never();
        if !matches!(order, Order::Serve | Order::Withdraw) {
            self.checks = None;
        }
        match order {
            Order::Prepare => {
                self.send(lifecycle.preparation.as_ref().map(|request| request.path().clone()), Report::Prepared)
            }
            Order::AwaitReadiness => {
                if let Some(checker) = self.checker() {
                    self.errand = Box::pin(checker.await_readiness());
                }
            }
            Order::Serve => self.serve(),
            Order::Withdraw => self.log.event(Kind::Unready, "out of rotation until its readiness check passes"),
            Order::Freeze => {
                self.signal(Signal::Freeze);
                self.log.event(Kind::Frozen, "frozen, on standby");
            }
            Order::Thaw => {
                self.signal(Signal::Thaw);
                self.begin_checks();
                let log = self.log.clone();
                tokio::spawn(async move { log.event(Kind::Thawed, "thawed") });
            }
            Order::Probe => {
                self.signal(Signal::Probe);
                self.log.event(Kind::Unreachable, "takes no connections; out of rotation until it listens again");
            }
            Order::Drain(reason) => {
                self.signal(Signal::Thaw);
                self.log.event(Kind::Retiring, &format!("retiring: {reason}"));
            }
            Order::AskToStop => self.send(lifecycle.stop_path.clone(), |_| Report::StopRequestEnded),
            Order::Terminate => self.signal(Signal::Terminate),
            Order::Kill => {
                self.signal(Signal::Kill);
                self.log.event(
                    Kind::Retiring,
                    &format!("killing: it outlasted stop_grace ({})", show(lifecycle.stop_grace)),
                );
            }
            Order::Fail { failure, retry_in } => {
                let ending = self.ending.as_ref().map(|ending| format!(" ({ending})")).unwrap_or_default();
                let pause =
                    if retry_in.is_zero() { String::new() } else { format!("; no new start for {}", show(retry_in)) };
                self.log.event(Kind::Failed, &format!("failed: {}{ending}{pause}", self.explain(failure)));
                self.failure = Some(failure);
                self.publish(failure);
                self.stability = never();
                let state = &mut *pool.state.lock();
                state.failures += 1;
                pool.note_failure(state, failure, &format!("{}{ending}", self.explain(failure)), self.has_served);
            }
        }
    }

    fn serve(&mut self) {
        self.begin_checks();
        if std::mem::replace(&mut self.has_served, true) {
            return self.log.event(Kind::Ready, "back in rotation");
        }
        let mut state = self.pool.state.lock();
        state.trouble.clear(Condition::StartFailed);
        if state.trouble.has_failures() {
            self.stability = Box::pin(tokio::time::sleep(STABLE_AFTER));
        }
        let start = state.links.get(&self.id).map(|link| link.milestones);
        if let Some(phases) =
            start.filter(|_| !self.is_adopted).and_then(|start| start.of_start(start.launched, start.ready?))
        {
            state.figures.started(&phases);
            drop(state);
            self.log.timed_event(Kind::Ready, "ready", &phases);
        }
    }

    fn begin_checks(&mut self) {
        if let (None, Some(checker)) = (&self.checks, self.checker()) {
            self.checks = Some(Box::pin(checker.keep_checking(self.launched.elapsed())));
        }
    }

    fn checker(&self) -> Option<Checker> {
        self.address.is_some().then(|| Checker { pool: self.pool.clone(), id: self.id, log: self.log.clone() })
    }

    fn send(&mut self, path: Option<PathAndQuery>, report: fn(Option<u16>) -> Report) {
        let (Some(path), Some(address)) = (path, self.address.clone()) else { return };
        let (pool, log) = (self.pool.clone(), self.log.clone());
        self.errand = Box::pin(async move { report(lifecycle_request::send(&address, &pool, &path, &log).await) });
    }

    fn signal(&self, signal: Signal) {
        // An instance that has ended needs none.
        let _ = self.signals.send(signal);
    }

    fn explain(&self, failure: Failure) -> String {
        match (failure, &self.wrong_port) {
            (Failure::NotListening(_), Some(hint)) => format!("{failure}: {hint}"),
            _ => failure.to_string(),
        }
    }

    fn publish(&self, failure: Failure) {
        self.pool.state.lock().last_failure = Some(FailureRecord {
            time: jiff::Timestamp::now(),
            instance: self.name,
            cause: self.explain(failure),
            ending: self.ending.as_ref().map(Ending::to_string),
            last_output: self.log.last_output(),
        });
    }

    fn edit_link(&self, edit: impl FnOnce(&mut Link)) {
        self.pool.state.lock().links.get_mut(&self.id).map(edit);
    }
}
