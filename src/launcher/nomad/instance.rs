//! The task that follows one instance's job, from its submission to its end.

use std::future::pending;
use std::io;
use std::io::ErrorKind::{HostUnreachable, NetworkUnreachable};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, timeout};

use super::api::{Allocation, ClientStatus, Evaluation, Rejected, Shortfall};
use super::cluster::{Claim, RETRY_PAUSE, View};
use super::job::TASK;
use super::output::Output;
use crate::config::{Nomad, Protocol, Service};
use crate::engine::Usage;
use crate::launcher::{Ending, Process, ProcessEvent, Signal, StandardStreams};
use crate::upstream::Address;

/// A node that neither accepts nor refuses a connection for this long is lost. It allows one SYN to be sent again.
const PROBE_LIMIT: Duration = Duration::from_millis(1500);
const QUICKEST_PROBES: Duration = Duration::from_millis(2);
/// Doubled each time that a container is silent for so long.
const FIRST_PATIENCE: Duration = Duration::from_millis(50);
const LOOPBACK_HINT_DELAY: Duration = Duration::from_secs(5);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
const MOST_BLANK_SAMPLES: u32 = 15;
/// For Nomad to confirm a kill, and for the last of the output. Past it, the job is left to be tidied away.
const LAST_WAIT: Duration = Duration::from_secs(3);

struct Instance {
    claim: Claim,
    service: Arc<Service>,
    news: UnboundedSender<ProcessEvent>,
    probe_again: Notify,
}

pub(super) struct Submission {
    pub job: Value,
    /// A version's instances are placed one after another, so that each can keep away from the others.
    pub turn: Arc<tokio::sync::Mutex<()>>,
}

/// With no `job`, it is running already.
pub(super) fn start(claim: Claim, service: Arc<Service>, streams: StandardStreams, job: Option<Submission>) -> Process {
    let ((signals, orders), (outbox, news)) = (unbounded_channel(), unbounded_channel());
    let instance = Instance { claim, service, news: outbox, probe_again: Notify::new() };
    tokio::spawn(async move {
        // Our own start script joins the two streams. A container's stay apart.
        let names = if instance.is_image() { &["stdout", "stderr"][..] } else { &["stdout"] };
        let log = if let StandardStreams::Log(log) = streams { Some(log) } else { None };
        let mut outputs: Vec<_> =
            names.iter().filter_map(|name| Some(Output::new(name, log.clone()?, job.is_none()))).collect();
        let ending = tokio::select! {
            ending = instance.live(job, &mut outputs) => ending,
            ending = instance.obey(orders) => ending,
        };
        let allocation = instance
            .allocation()
            .filter(|found| matches!(found.client_status, ClientStatus::Complete | ClientStatus::Failed));
        for mut output in outputs {
            if let Some(allocation) = &allocation {
                let _ = timeout(LAST_WAIT, output.catch_up(&instance.claim.cluster, &allocation.id)).await;
            }
            output.finish();
        }
        instance.tell(ProcessEvent::Ended(ending));
    });
    Process { signals, events: news }
}

impl Instance {
    async fn live(&self, job: Option<Submission>, outputs: &mut [Output]) -> Ending {
        let allocation = match self.place(job).await {
            Ok(allocation) => allocation,
            Err(ending) => return ending,
        };
        self.tell(ProcessEvent::Placed { node: allocation.node_name.clone() });
        self.warn_of_memory_limit(&allocation);
        let started = async {
            self.until(|view| {
                view.allocations
                    .get(&self.claim.job)
                    .filter(|found| found.client_status != ClientStatus::Pending)
                    .map(drop)
            })
            .await;
            if !self.service.serves_http() {
                self.tell(ProcessEvent::Spawned { pid: None });
            }
            let (cluster, mut outputs) = (&self.claim.cluster, outputs.iter_mut());
            let mut follow = || {
                let (output, id) = (outputs.next(), &allocation.id);
                async move { if let Some(output) = output { output.follow(cluster, id).await } else { pending().await } }
            };
            tokio::join!(follow(), follow(), self.measure(&allocation.id)).0
        };
        tokio::select! {
            ending = self.until(|view| self.ending(view, &allocation)) => ending.unwrap_or_else(Ending::lost),
            () = self.find_listener(&allocation) => {
                self.claim.cluster.suspect(&allocation.node);
                Ending::Error(format!("its node {} does not answer", allocation.node_name))
            }
            never = started => match never {},
        }
    }

    async fn place(&self, submission: Option<Submission>) -> Result<Allocation, Ending> {
        let placed = self.until(|view| view.allocations.get(&self.claim.job).cloned());
        let Some(Submission { mut job, turn }) = submission else { return placed.await.ok_or_else(Ending::lost) };
        let _turn = turn.lock().await;
        self.claim.cluster.preferences(&self.service.id).apply(&mut job);
        tokio::select! {
            allocation = placed => allocation.ok_or_else(Ending::lost),
            Err(ending) = self.submit(&job) => Err(ending),
        }
    }

    /// Returns when Nomad has found it a place.
    async fn submit(&self, job: &Value) -> Result<(), Ending> {
        let (cluster, mut alert) = (&self.claim.cluster, None);
        let attempt = async || {
            let submitted: Value = cluster.api.call(Method::PUT, "jobs", Some(job)).await?;
            let (target, mut index) = (format!("evaluation/{}?", submitted["EvalID"].as_str().unwrap_or_default()), 0);
            loop {
                let evaluation: Evaluation = cluster.api.next(&target, &mut index).await?;
                if evaluation.status != "pending" {
                    return anyhow::Ok(evaluation.failures.into_iter().flatten().next());
                }
            }
        };
        loop {
            match attempt().await {
                Ok(None) => return Ok(()),
                Ok(Some((_, shortfall))) => return Err(Ending::NoCapacity(self.explain(&shortfall))),
                Err(error) if error.is::<Rejected>() => return Err(Ending::Error(error.to_string())),
                Err(error) => _ = alert.get_or_insert_with(|| cluster.raise_stuck(&error)),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn explain(&self, shortfall: &Shortfall) -> String {
        match &self.service.nomad {
            Some(nomad) if shortfall.lacks_driver() => format!("{shortfall}; {}", nomad.task.how_to_enable()),
            _ => shortfall.to_string(),
        }
    }

    /// Only the cluster's operator can let a task that runs files pass the memory that it has reserved.
    fn warn_of_memory_limit(&self, allocation: &Allocation) {
        if self.service.containment.memory.is_none() && !self.is_image() && !allocation.is_oversubscribed(TASK) {
            self.tell(ProcessEvent::Notice(format!(
                "it has no `memory` limit, but this cluster kills it at the {} MB that it reserves; set `memory`, or run \
                 `nomad operator scheduler set-config -memory-oversubscription=true`",
                self.service.memory_mb()
            )));
        }
    }

    /// Returns if it has to give up on seeing the instance end.
    async fn obey(&self, mut orders: UnboundedReceiver<Signal>) -> Ending {
        let api = &self.claim.cluster.api;
        let mut next = async || loop {
            match orders.recv().await.unwrap_or(Signal::Kill) {
                Signal::Probe => self.probe_again.notify_one(),
                order @ (Signal::Terminate | Signal::Kill) => break order,
                // The files refuse standby, and there is no terminal.
                Signal::Freeze | Signal::Thaw | Signal::Interrupt => {}
            }
        };
        if next().await == Signal::Terminate {
            if self.allocation().is_none() {
                return Ending::Error("it was never placed".into());
            }
            let stop = async {
                while api.read(Method::DELETE, &format!("job/{}", self.claim.job), None).await.is_err() {
                    sleep(RETRY_PAUSE).await;
                }
                pending::<()>().await
            };
            tokio::select! {
                () = stop => {}
                _ = next() => {}
            }
        }
        // Nomad kills it at the same deadline, by the job's own kill timeout.
        let kill = async {
            if let Some(Allocation { id, .. }) = self.allocation() {
                let _ = api
                    .read(Method::PUT, &format!("client/allocation/{id}/signal"), Some(&json!({"Signal": "SIGKILL"})))
                    .await;
            }
            pending::<()>().await
        };
        let _ = timeout(LAST_WAIT, kill).await;
        Ending::Error("Nomad has not confirmed its end".into())
    }

    fn ending(&self, view: &View, placed: &Allocation) -> Option<Ending> {
        let Some(now) = view.allocations.get(&self.claim.job).filter(|now| now.id == placed.id) else {
            return Some(Ending::Error("Nomad no longer has it".into()));
        };
        let exit = now.events().find(|event| event.r#type == "Terminated");
        let complaint = || now.events().filter(|event| event.r#type.contains("Fail")).last();
        Some(match (now.client_status, exit) {
            (ClientStatus::Pending, _) if view.suspects(&now.node) => {
                Ending::Error(format!("its node {} does not answer", now.node_name))
            }
            (ClientStatus::Pending | ClientStatus::Running, _) => return None,
            (ClientStatus::Lost, _) => Ending::Error(format!("Nomad has lost its node {}", now.node_name)),
            (_, Some(exit)) if exit.signal != 0 => Ending::Signalled(exit.signal),
            (_, Some(exit)) => Ending::Exited(exit.exit_code),
            (_, None) => {
                Ending::Error(complaint().map_or("Nomad stopped it".into(), |event| event.display_message.clone()))
            }
        })
    }

    /// Nomad reports a start some hundred milliseconds late, and never says when an app listens. Returns if the node is lost.
    async fn find_listener(&self, allocation: &Allocation) {
        let Some(address) = allocation.address().filter(|_| self.service.serves_http()) else { return pending().await };
        self.tell(ProcessEvent::Spawned { pid: None });
        loop {
            let (began, mut has_hinted, mut patience) = (Instant::now(), false, FIRST_PATIENCE);
            loop {
                match timeout(PROBE_LIMIT, TcpStream::connect(address)).await {
                    Ok(Ok(_)) if !self.is_image() => break,
                    Ok(Ok(stream)) => match timeout(patience, self.greet(stream)).await {
                        Ok(Ok(_)) => break,
                        Ok(Err(_)) => {}
                        Err(_) => patience *= 2,
                    },
                    Ok(Err(error)) if !matches!(error.kind(), HostUnreachable | NetworkUnreachable) => {}
                    _ => return,
                }
                if began.elapsed() > LOOPBACK_HINT_DELAY && !std::mem::replace(&mut has_hinted, true) {
                    self.tell(ProcessEvent::Notice(format!(
                        "nothing listens on {address} yet; on a cluster an app must bind $HOST, and not loopback"
                    )));
                }
                sleep(QUICKEST_PROBES.max(began.elapsed() / 200)).await;
            }
            self.tell(ProcessEvent::Listening(Address::Tcp(address)));
            self.probe_again.notified().await;
        }
    }

    /// Docker accepts connections for a container that does not listen yet, so only an answer counts.
    async fn greet(&self, mut stream: TcpStream) -> io::Result<u8> {
        let greeting: &[u8] = match self.service.traffic.protocol {
            Protocol::Http1 => b"OPTIONS * HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n",
            // The preface, and empty settings.
            Protocol::H2c => b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0",
        };
        stream.write_all(greeting).await?;
        stream.read_u8().await
    }

    /// Nomad has no stream of these.
    async fn measure(&self, allocation: &str) {
        let (mut gap, mut blanks) = (RETRY_PAUSE, 0);
        loop {
            sleep(gap).await;
            if let Ok(stats) = self
                .claim
                .cluster
                .api
                .call::<Value>(Method::GET, &format!("client/allocation/{allocation}/stats"), None)
                .await
            {
                let (cpu, memory) = (&stats["ResourceUsage"]["CpuStats"], &stats["ResourceUsage"]["MemoryStats"]);
                // Which of the two is measured depends on the node's cgroups.
                if let Some(memory) =
                    ["RSS", "Usage"].iter().find_map(|name| memory[name].as_u64().filter(|bytes| *bytes > 0))
                {
                    self.tell(ProcessEvent::Measured(Usage {
                        cpu: cpu["Percent"].as_f64().unwrap_or(0.0) / 100.0,
                        over: gap,
                        memory,
                    }));
                    (gap, blanks) = (SAMPLE_INTERVAL, 0);
                } else if blanks == MOST_BLANK_SAMPLES {
                    let remedy = "set `telemetry { publish_allocation_metrics = true }` on its node";
                    return self.tell(ProcessEvent::Notice(format!(
                        "Nomad does not measure it, so CPU and memory settings have no effect; {remedy}"
                    )));
                } else {
                    blanks += 1;
                }
            }
        }
    }

    async fn until<T>(&self, mut found: impl FnMut(&View) -> Option<T>) -> Option<T> {
        let mut result = None;
        let _ = self
            .claim
            .cluster
            .view
            .subscribe()
            .wait_for(|view| found(view).map(|value| result = Some(value)).is_some())
            .await;
        result
    }

    fn allocation(&self) -> Option<Allocation> {
        self.claim.cluster.view.borrow().allocations.get(&self.claim.job).cloned()
    }

    fn is_image(&self) -> bool {
        self.service.nomad.as_ref().and_then(Nomad::image).is_some()
    }

    /// If nobody listens, the orders have ended too.
    fn tell(&self, news: ProcessEvent) {
        let _ = self.news.send(news);
    }
}
