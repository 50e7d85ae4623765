//! What signals ask of the proxy, and what it tells a service manager in return.

use std::io;
use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::deploy::Fleet;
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

/// Returns if the signal means what it first did: that our terminal has closed.
pub(super) async fn reload_on_hangup(mut hangups: Signal, fleet: Arc<Fleet>, console: Console) {
    let has_terminal = || std::fs::File::open("/dev/tty").is_ok();
    let had_terminal = has_terminal() && io::IsTerminal::is_terminal(&io::stdout());
    while hangups.recv().await.is_some() && (!had_terminal || has_terminal()) {
        notify(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now())));
        match fleet.reload().await {
            Ok(report) => report.iter().for_each(|line| console.announce(line)),
            Err(error) => console.announce(&format!("cannot reload: {error:#}")),
        }
        notify(&[NotifyState::Ready]);
    }
}

/// Does nothing unless a service manager has asked to be told.
pub(super) fn notify(state: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}
