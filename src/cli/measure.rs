//! What `load` and `coldstart` share: the request, the verdict, and the link to the proxy.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use http::Method;
use idlewake_loadgen::client::{Call, Target};
use idlewake_loadgen::threshold::{Figures, Threshold};
use idlewake_loadgen::{Control, Gauges, Wake};
use tokio::signal::unix::{SignalKind, signal};

use super::values::threshold;
use crate::admin::{AdminClient, Selector};
use crate::engine::Command;
use crate::version::{Phase, VersionState};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A refill begins well within this, unless the memory budget forbids it.
const REFILL_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(next_help_heading = "Request")]
pub struct RequestArgs {
    /// [default: GET, or POST with a body]
    #[arg(short = 'X', long, value_parser = |text: &str| text.to_uppercase().parse::<Method>())]
    method: Option<Method>,
    /// A header, as 'Name: value'; may be repeated
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// The body, or @FILE for a file's contents
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
}

impl RequestArgs {
    pub fn call(self, target: Target) -> anyhow::Result<Call> {
        let mut call = Call::get(target);
        call.method = self.method.unwrap_or(if self.body.is_some() { Method::POST } else { Method::GET });
        self.headers.iter().try_for_each(|header| call.add_header(header))?;
        let body = self.body.unwrap_or_default();
        call.body = match body.strip_prefix('@') {
            Some(path) => std::fs::read(path).with_context(|| format!("cannot read {path}"))?.into(),
            None => body.into(),
        };
        Ok(call)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Results")]
pub struct VerdictArgs {
    /// Print JSON, which `idlewake compare` reads
    #[arg(long)]
    pub json: bool,
    /// Exit with 1 if this holds, as in 'p99>200ms', 'errors>0', 'error_rate>1%' or 'rate<500'; may be repeated
    #[arg(long, value_name = "CONDITION", value_parser = threshold)]
    fail_if: Vec<Threshold>,
}

impl VerdictArgs {
    pub fn judge(&self, figures: &Figures, answered: bool, warnings: &[String]) -> ExitCode {
        warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        let breaches = self.fail_if.iter().filter_map(|threshold| threshold.breach(figures));
        let failures: Vec<_> = breaches.chain((!answered).then(|| "no request was answered".into())).collect();
        failures.iter().for_each(|failure| eprintln!("failed: {failure}"));
        if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

/// Ends on Ctrl-C.
pub async fn interrupt() {
    match signal(SignalKind::interrupt()) {
        Ok(mut interrupts) => _ = interrupts.recv().await,
        Err(_) => std::future::pending().await,
    }
}

pub struct ServiceControl {
    pub admin: AdminClient,
    pub service: Selector,
}

impl Control for ServiceControl {
    async fn sleep(&self, wake: Wake) -> anyhow::Result<()> {
        let mut status = self.admin.operate(self.service.clone(), Command::Sleep { all: wake == Wake::Cold }).await?;
        let asked = Instant::now();
        // A refill that is still booting would take CPU from the measurement.
        while wake == Wake::Thaw
            && !(status.state == VersionState::Standby
                && status.instances.iter().all(|instance| instance.state == Phase::Frozen))
        {
            let is_filling = matches!(status.state, VersionState::Standby | VersionState::Starting);
            ensure!(
                is_filling || (status.state == VersionState::Asleep && asked.elapsed() < REFILL_PATIENCE),
                "nothing is on standby: the version is {}",
                status.state
            );
            tokio::time::sleep(POLL_INTERVAL).await;
            status = self.admin.status(Some(self.service.clone())).await?.versions.remove(0);
        }
        Ok(())
    }

    async fn gauges(&self) -> anyhow::Result<Gauges> {
        let versions = self.admin.status(Some(self.service.clone())).await?.versions;
        let instances = || versions.iter().flat_map(|version| &version.instances);
        let pending: usize = versions.iter().map(|version| version.pending).sum();
        Ok(Gauges {
            instances: instances().filter(|instance| instance.state != Phase::Frozen).count(),
            queued: pending + instances().map(|instance| instance.queued).sum::<usize>(),
        })
    }
}
