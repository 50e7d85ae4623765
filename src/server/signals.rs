//! What signals ask of the proxy, and what it tells a service manager in return.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::deploy::{self, DeployContext};
use crate::telemetry::Console;

pub(super) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    restart: Signal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    ForGood,
    /// Instances on a cluster are left for the next proxy to adopt.
    ForRestart,
}

impl StopSignals {
    pub fn watch() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            restart: signal(SignalKind::user_defined2())?,
        })
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.interrupt.recv() => Stop::ForGood,
            _ = self.terminate.recv() => Stop::ForGood,
            _ = self.restart.recv() => Stop::ForRestart,
        }
    }
}

/// Reloads at each SIGHUP. Returns if the signal has its older meaning, that the proxy's terminal has closed.
pub(super) async fn reload_on_hangup(mut hangups: Signal, deploys: Arc<DeployContext>, console: Console) {
    let had_terminal = has_terminal() && io::stdout().is_terminal();
    while hangups.recv().await.is_some() {
        if had_terminal && !has_terminal() {
            return;
        }
        let mut reloading = vec![NotifyState::Reloading];
        reloading.extend(NotifyState::monotonic_usec_now());
        notify(&reloading);
        match deploy::reload(&deploys).await {
            Ok(lines) => {
                for line in lines {
                    console.announce(&line);
                }
            }
            Err(error) => console.announce(&format!("cannot reload: {error}")),
        }
        notify(&[NotifyState::Ready]);
    }
}

fn has_terminal() -> bool {
    std::fs::File::open("/dev/tty").is_ok()
}

/// Does nothing unless a service manager has asked to be told.
pub(super) fn notify(state: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}
