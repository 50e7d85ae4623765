//! A command that has been launched.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::launcher::{Ending, Process, ProcessEvent, Signal};
use crate::version::AwakeGuard;

/// The time from SIGTERM to SIGKILL.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// How far the proxy is on its way to its own end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shutdown {
    NotBegun,
    /// No command starts, and those that wait for a person at a terminal are ended.
    Draining,
    /// Every command is ended.
    Overdue,
}

enum Progress {
    Running,
    Terminating { kill_at: Instant },
    Killed,
}

/// Dropping this kills the command.
pub struct RunningCommand {
    process: Process,
    progress: Progress,
    shutdown: watch::Receiver<Shutdown>,
    /// The stage of a shutdown that ends this command.
    ends_at: Shutdown,
    _dependencies: Vec<AwakeGuard>,
}

impl RunningCommand {
    pub(super) fn new(
        process: Process,
        dependencies: Vec<AwakeGuard>,
        shutdown: watch::Receiver<Shutdown>,
        ends_at: Shutdown,
    ) -> Self {
        Self { process, progress: Progress::Running, shutdown, ends_at, _dependencies: dependencies }
    }

    /// A command that outlasts [`Signal::Terminate`] is killed, while [`Self::ending`] is awaited.
    pub fn signal(&mut self, signal: Signal) {
        match (signal, &self.progress) {
            (Signal::Terminate, Progress::Running) => {
                self.progress = Progress::Terminating { kill_at: Instant::now() + STOP_GRACE };
            }
            (Signal::Kill, _) => self.progress = Progress::Killed,
            _ => {}
        }
        // If the command has ended, the event that says so is on its way.
        let _ = self.process.signals.send(signal);
    }

    /// Returns when no process of the command is left. Cancelling it loses nothing.
    pub async fn ending(&mut self) -> Ending {
        loop {
            let signal_due = async {
                match self.progress {
                    Progress::Running => {
                        let _ = self.shutdown.wait_for(|stage| *stage >= self.ends_at).await;
                        Signal::Terminate
                    }
                    Progress::Terminating { kill_at } => {
                        sleep_until(kill_at).await;
                        Signal::Kill
                    }
                    Progress::Killed => std::future::pending().await,
                }
            };
            tokio::select! {
                event = self.process.events.recv() => match event {
                    Some(ProcessEvent::Ended(ending)) => return ending,
                    Some(_) => {}
                    None => return Ending::lost(),
                },
                signal = signal_due => self.signal(signal),
            }
        }
    }

    pub async fn stop(mut self) {
        self.signal(Signal::Terminate);
        self.ending().await;
    }
}
