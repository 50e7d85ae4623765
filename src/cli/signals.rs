//! The signals that a terminal sends to `run` and `exec`, which pass them on to their command, and the exit code that
//! they take from it.

use std::io;
use std::process::ExitCode;

use anyhow::bail;
use tokio::signal::unix::{self, SignalKind};

use crate::launcher::{Ending, Signal};

pub(super) struct TerminalSignals {
    interrupt: unix::Signal,
    suspend: unix::Signal,
    terminate: unix::Signal,
    hangup: unix::Signal,
    quit: unix::Signal,
}

impl TerminalSignals {
    pub fn watch() -> io::Result<Self> {
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            suspend: unix::signal(crate::sys::signals::terminal_stop())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hangup: unix::signal(SignalKind::hangup())?,
            quit: unix::signal(SignalKind::quit())?,
        })
    }

    /// Waits for a signal that ends a `run` whose command has not started yet, and returns its number.
    pub async fn cancellation(&mut self) -> i32 {
        tokio::select! {
            _ = self.interrupt.recv() => SignalKind::interrupt().as_raw_value(),
            _ = self.terminate.recv() => SignalKind::terminate().as_raw_value(),
        }
    }

    /// Waits for a signal, and returns what the command is to get for it.
    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::Interrupt,
            _ = self.suspend.recv() => Signal::Freeze,
            _ = self.terminate.recv() => Signal::Terminate,
            _ = self.hangup.recv() => Signal::Terminate,
            _ = self.quit.recv() => Signal::Kill,
        }
    }
}

/// The code that a shell would report for a command with this ending.
pub(super) fn exit_code_of(ending: Ending) -> anyhow::Result<ExitCode> {
    match ending {
        Ending::Exited(code) => Ok(ExitCode::from(code as u8)),
        Ending::Signalled(number) => Ok(ExitCode::from(128 + number as u8)),
        ending => bail!("{ending}"),
    }
}
