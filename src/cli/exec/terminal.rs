//! Joins the caller's terminal to the pseudo-terminal that the command runs on.
//!
//! A terminal controls one session only, and the command is not in the caller's. On a terminal of its own it has job
//! control, `/dev/tty` and the signals of Ctrl-C and of a resized window.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::sys::terminal::{RawMode, copy_window_size, is_in_foreground};

/// How long the last output may take. A process that is not the command's may keep its terminal open.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether a person is at the keyboard. If the output goes down a pipe, a pager at its end may want the keys.
pub(super) fn is_interactive() -> bool {
    let output = io::stdout().as_fd().try_clone_to_owned().and_then(|output| File::from(output).metadata());
    let goes_to_file = output.is_ok_and(|output| output.is_file());
    is_in_foreground() && (io::stdout().is_terminal() || goes_to_file)
}

/// Dropping this gives the caller's terminal its settings back.
pub(super) struct TerminalRelay {
    output_ended: oneshot::Receiver<()>,
    _raw_mode: RawMode,
}

impl TerminalRelay {
    pub fn start(master: OwnedFd) -> io::Result<Self> {
        let mut keyboard = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut screen = File::options().write(true).open("/dev/tty")?;
        let mut command_input = File::from(master.try_clone()?);
        let mut command_output = File::from(master.try_clone()?);
        let mut resizes = signal(SignalKind::window_change())?;
        let raw_mode = RawMode::enter()?;

        // The caller's shell shares these descriptors, so they must stay blocking, and each copy needs a thread.
        std::thread::Builder::new().spawn(move || io::copy(&mut keyboard, &mut command_input))?;
        let (end_output, output_ended) = oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            // Reading fails once no process has the command's end open.
            let _ = io::copy(&mut command_output, &mut screen);
            let _ = end_output.send(());
        })?;
        tokio::spawn(async move { while copy_window_size(&master).is_ok() && resizes.recv().await.is_some() {} });
        Ok(Self { output_ended, _raw_mode: raw_mode })
    }

    /// Shows what is left of the output of a command that has ended.
    pub async fn finish(mut self) {
        let _ = tokio::time::timeout(OUTPUT_TIMEOUT, &mut self.output_ended).await;
    }
}
