//! The standard input of an app that has no terminal.

use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use crate::sys::process::{descendants, own_pid};
use crate::sys::waiting::{ThreadWait, waits_of};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// This many looks in a row must find the app stuck, so that a short sleep is not taken for that.
const LOOKS: u32 = 3;

/// A pipe that is never written. It stays open, since dev servers exit at the end of their input.
pub(super) struct SilentInput {
    /// This is `None` once the input has been ended.
    writer: Option<PipeWriter>,
    next_look: Instant,
    looks_stuck: u32,
}

impl SilentInput {
    /// Also returns the app's end.
    pub fn open() -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self { writer: Some(writer), next_look: Instant::now() + LOOK_INTERVAL, looks_stuck: 0 }, reader.into()))
    }

    /// Ends the input of a starting app that does nothing but wait for it, and returns whether it did so now.
    pub fn end_if_awaited(&mut self) -> bool {
        let Some(writer) = &self.writer else { return false };
        if Instant::now() < self.next_look {
            return false;
        }
        self.next_look = Instant::now() + LOOK_INTERVAL;
        let waits: Vec<_> = descendants(own_pid()).into_iter().flat_map(|pid| waits_of(pid, writer)).collect();
        let is_stuck = waits.contains(&ThreadWait::Pipe) && !waits.contains(&ThreadWait::Other);
        self.looks_stuck = if is_stuck { self.looks_stuck + 1 } else { 0 };
        if self.looks_stuck < LOOKS {
            return false;
        }
        self.writer = None;
        true
    }
}
