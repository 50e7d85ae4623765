//! The task that follows one instance: orders from the engine one way, news from the launcher the other.

use std::future::pending;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use http::uri::PathAndQuery;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::pool::Link;
use super::{FailureRecord, Pool, environment, lifecycle_request};
use crate::config::duration::show;
use crate::engine::{Failure, InstanceId, Order, Report};
use crate::launcher::{Ending, Launch, News, Process, Signal};
use crate::telemetry::{InstanceLog, Kind};

/// A lifecycle request or a probe. The next order ends it.
type Errand = Pin<Box<dyn Future<Output = Report> + Send>>;

struct Follower {
    pool: Arc<Pool>,
    id: InstanceId,
    name: u32,
    log: Arc<InstanceLog>,
    address: Option<SocketAddr>,
    errand: Errand,
    has_served: bool,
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
    log.event(Kind::Starting, &format!("starting: {why}"));
    let mut follower = Follower {
        pool,
        id,
        name,
        log,
        address: None,
        errand: Box::pin(pending()),
        has_served: false,
        failure: None,
        ending: None,
    };
    let ending = match follower.launch() {
        Ok(process) => follower.follow(process, &mut orders).await,
        Err(error) => Ending::Error(format!("{error:#}")),
    };
    follower.end(ending, orders);
}

impl Follower {
    fn launch(&self) -> anyhow::Result<Process> {
        let Pool { service, context, .. } = &*self.pool;
        let variables = environment::prepare(context, service, self.name)?;
        Ok(context.launcher.launch(Launch { service: service.clone(), variables, log: self.log.clone() }))
    }

    async fn follow(&mut self, mut process: Process, orders: &mut UnboundedReceiver<Order>) -> Ending {
        loop {
            tokio::select! {
                biased;
                Some(order) = orders.recv() => self.obey(order, Some(&process.signals)),
                news = process.news.recv() => match news {
                    Some(News::Spawned { pid }) => self.edit_link(|link| (link.pid, link.milestones.spawned) = (Some(pid), self.pool.now())),
                    Some(News::Listening(address)) => {
                        self.address = Some(address);
                        self.edit_link(|link| (link.address, link.milestones.listening) = (Some(address), self.pool.now()));
                        self.pool.report(self.id, Report::Listening);
                    }
                    Some(News::Ended(ending)) => return ending,
                    None => return Ending::Error("the launcher lost it".into()),
                },
                report = &mut self.errand => {
                    self.errand = Box::pin(pending());
                    self.pool.report(self.id, report);
                }
            }
        }
    }

    fn end(mut self, ending: Ending, mut orders: UnboundedReceiver<Order>) {
        self.ending = Some(ending.clone());
        self.pool.report(self.id, Report::Exited);
        self.pool.state.lock().links.remove(&self.id);
        while let Ok(order) = orders.try_recv() {
            self.obey(order, None);
        }
        if let Some(failure) = self.failure {
            self.publish(failure);
        }
        self.log.event(Kind::Ended, &format!("ended: {ending}"));
    }

    fn obey(&mut self, order: Order, signals: Option<&UnboundedSender<Signal>>) {
        let signal = |signal| _ = signals.map(|signals| signals.send(signal));
        let lifecycle = &self.pool.service.lifecycle;
        self.errand = Box::pin(pending());
        match order {
            Order::Prepare => {
                self.send(lifecycle.preparation.as_ref().map(|request| request.path().clone()), Report::Prepared)
            }
            Order::Serve if self.has_served => self.log.event(Kind::Ready, "accepts connections again"),
            Order::Serve => {
                self.has_served = true;
                let start = self.pool.state.lock().links.get(&self.id).map(|link| link.milestones);
                if let Some(phases) = start.and_then(|start| start.phases(start.launched, start.ready?)) {
                    self.log.timed_event(Kind::Ready, "ready", &phases);
                }
            }
            Order::Probe => {
                self.log.event(Kind::Unreachable, "refused a connection; probing until it accepts one");
                if let Some(address) = self.address {
                    self.errand = Box::pin(lifecycle_request::probe(address));
                }
            }
            Order::Drain(reason) => self.log.event(Kind::Retiring, &format!("retiring: {reason}")),
            Order::AskToStop => self.send(lifecycle.stop_path.clone(), |_| Report::StopRequestEnded),
            Order::Terminate => signal(Signal::Terminate),
            Order::Kill => {
                self.log.event(
                    Kind::Retiring,
                    &format!("killing: it outlasted stop_grace ({})", show(lifecycle.stop_grace)),
                );
                signal(Signal::Kill);
            }
            Order::Fail { failure, retry_in } => {
                let ending = self.ending.as_ref().map(|ending| format!(" ({ending})")).unwrap_or_default();
                let pause =
                    if retry_in.is_zero() { String::new() } else { format!("; no new start for {}", show(retry_in)) };
                self.log.event(Kind::Failed, &format!("failed: {failure}{ending}{pause}"));
                self.failure = Some(failure);
                self.publish(failure);
                self.pool.state.lock().failures += 1;
            }
        }
    }

    fn send(&mut self, path: Option<PathAndQuery>, report: fn(Option<u16>) -> Report) {
        let (Some(path), Some(address)) = (path, self.address) else { return };
        let (pool, log) = (self.pool.clone(), self.log.clone());
        self.errand =
            Box::pin(async move { report(lifecycle_request::send(address, &pool.authority, &path, &log).await) });
    }

    fn publish(&self, failure: Failure) {
        self.pool.state.lock().last_failure = Some(FailureRecord {
            time: jiff::Timestamp::now(),
            instance: self.name,
            cause: failure.to_string(),
            ending: self.ending.as_ref().map(Ending::to_string),
            last_output: self.log.last_output(),
        });
    }

    fn edit_link(&self, edit: impl FnOnce(&mut Link)) {
        self.pool.state.lock().links.get_mut(&self.id).map(edit);
    }
}
