//! Reads an app's output into its log, at a pace that leaves the control thread time for its other work.

use std::convert::Infallible;
use std::io::{self, PipeReader, Read};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::Instant;

use crate::telemetry::{InstanceLog, LineSplitter};

/// Each byte may be a line, and nothing else runs while one read's lines are logged.
const READ_SIZE: usize = 4096;
/// What a pipe can hold at the most, and so what can be left in it when the app has gone.
const PIPE_CAPACITY: usize = 1 << 20;
/// After this much work for one app, its reader takes a rest, if one is due.
const TURN: Duration = Duration::from_millis(5);
/// After a quiet spell, output is read at full speed for about this long.
const BURST: Duration = Duration::from_secs(1);

/// Holds the logging of all apps' output together to half of the time.
pub(super) struct OutputPace {
    /// When the work so far, and as much rest again, will have passed.
    rested: Mutex<Instant>,
}

impl OutputPace {
    pub fn new() -> Self {
        Self { rested: Instant::now().into() }
    }

    /// Returns when the reader that did this work may go on.
    fn book(&self, now: Instant, work: Duration) -> Instant {
        let mut rested = self.rested.lock();
        *rested = now.max(*rested) + work * 2;
        rested.checked_sub(BURST).unwrap_or(now)
    }
}

pub(super) struct AppOutput<'a> {
    pipe: pipe::Receiver,
    lines: LineSplitter,
    pace: &'a OutputPace,
    /// The time spent on logging since the last turn ended.
    work: Duration,
    resume_at: Instant,
}

impl<'a> AppOutput<'a> {
    pub fn new(pipe: PipeReader, log: Arc<InstanceLog>, pace: &'a OutputPace) -> io::Result<Self> {
        Ok(Self {
            pipe: pipe::Receiver::from_owned_fd(pipe.into())?,
            lines: LineSplitter::new(log),
            pace,
            work: Duration::ZERO,
            resume_at: Instant::now(),
        })
    }

    /// Logs output as it comes. Cancelling it loses nothing.
    pub async fn follow(&mut self) -> Infallible {
        let mut chunk = vec![0; READ_SIZE];
        loop {
            self.rest().await;
            match self.pipe.read(&mut chunk).await {
                Ok(0) | Err(_) => std::future::pending().await,
                Ok(count) => self.log(&chunk[..count]),
            }
        }
    }

    /// Logs what is left in the pipe. It waits for no more, as the pipe may have been passed to a process that is not ours.
    pub async fn finish(self) -> io::Result<()> {
        let Self { pipe, mut lines, .. } = self;
        let mut rest = PipeReader::from(pipe.into_nonblocking_fd()?).take(PIPE_CAPACITY as u64);
        let mut chunk = vec![0; READ_SIZE];
        while let Ok(count @ 1..) = rest.read(&mut chunk) {
            lines.push(&chunk[..count]);
            tokio::task::yield_now().await;
        }
        lines.finish();
        Ok(())
    }

    fn log(&mut self, bytes: &[u8]) {
        let began = Instant::now();
        self.lines.push(bytes);
        self.work += began.elapsed();
        if self.work >= TURN {
            self.resume_at = self.pace.book(Instant::now(), std::mem::take(&mut self.work));
        }
    }

    async fn rest(&self) {
        if self.resume_at > Instant::now() {
            tokio::time::sleep_until(self.resume_at).await;
        } else {
            tokio::task::yield_now().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_read_at_once_and_a_flood_takes_half_of_the_time() {
        let pace = OutputPace::new();
        let start = Instant::now();
        let mut now = start;
        for turn in 1..=20_000 {
            now += TURN;
            now = now.max(pace.book(now, TURN));
            if turn == 100 {
                assert_eq!(now - start, TURN * 100);
            }
        }
        let share = (TURN * 20_000).div_duration_f64(now - start);
        assert!((0.49..0.51).contains(&share), "{share}");
    }
}
