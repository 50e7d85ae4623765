//! Lines on their way to a file or to standard output. A thread of its own writes them, so a stall there stalls nothing else.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::log_file::LogFile;
use super::share::Source;

const FLUSH_LIMIT: Duration = Duration::from_secs(1);
/// Lines for a file gather for this long, so that a busy proxy wakes its writer seldom.
const GATHERING: Duration = Duration::from_millis(20);

pub enum Target {
    Stdout,
    File(LogFile),
}

/// Its thread ends when it is dropped.
pub struct Sink {
    shared: Arc<Shared>,
    /// Past this much unwritten text, lines are dropped and counted.
    backlog_bytes: usize,
}

#[derive(Default)]
struct Shared {
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    text: Vec<u8>,
    /// How much of the text each source has put there.
    held: HashMap<Source, usize>,
    dropped_lines: u64,
    is_writing: bool,
    is_closed: bool,
}

impl Sink {
    pub fn start(target: Target, backlog_bytes: usize) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let writer = shared.clone();
        std::thread::Builder::new().name("log".into()).spawn(move || writer.write_all_to(target))?;
        Ok(Self { shared, backlog_bytes })
    }

    /// `line` appends one whole line.
    pub fn push(&self, line: impl FnOnce(&mut Vec<u8>)) {
        let mut backlog = self.shared.backlog.lock();
        if backlog.text.is_empty() {
            self.shared.changed.notify_all();
        }
        if backlog.text.len() < self.backlog_bytes { line(&mut backlog.text) } else { backlog.dropped_lines += 1 }
    }

    /// Like `push`, but a source may hold no more of the backlog than is free. So a flood leaves room for the others.
    pub(super) fn push_from(&self, source: &Source, line: impl FnOnce(&mut Vec<u8>)) {
        let Backlog { text, held, dropped_lines, .. } = &mut *self.shared.backlog.lock();
        let before = text.len();
        if before == 0 {
            self.shared.changed.notify_all();
        }
        let held = held.entry(source.clone()).or_default();
        if *held < self.backlog_bytes.saturating_sub(before) {
            line(text);
            *held += text.len() - before;
        } else {
            *dropped_lines += 1;
        }
    }

    pub fn dropped_lines(&self) -> u64 {
        self.shared.backlog.lock().dropped_lines
    }

    /// Waits a moment for the last lines to be written.
    pub fn finish(&self) {
        let mut backlog = self.shared.backlog.lock();
        self.shared.changed.wait_while_for(
            &mut backlog,
            |backlog| backlog.is_writing || !backlog.text.is_empty(),
            FLUSH_LIMIT,
        );
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.shared.backlog.lock().is_closed = true;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn write_all_to(&self, mut target: Target) {
        let mut backlog = self.backlog.lock();
        let mut told_of = 0;
        let mut spare = Vec::new();
        loop {
            self.changed.wait_while(&mut backlog, |backlog| backlog.text.is_empty() && !backlog.is_closed);
            if backlog.text.is_empty() {
                return;
            }
            if matches!(target, Target::File(..)) {
                MutexGuard::unlocked(&mut backlog, || std::thread::sleep(GATHERING));
            }
            let mut text = std::mem::replace(&mut backlog.text, std::mem::take(&mut spare));
            backlog.held.clear();
            let dropped = backlog.dropped_lines - std::mem::replace(&mut told_of, backlog.dropped_lines);
            backlog.is_writing = true;
            let written = MutexGuard::unlocked(&mut backlog, || match &mut target {
                Target::Stdout if dropped > 0 => {
                    writeln!(text, "idlewake: {dropped} lines were dropped, because nothing read them in time")?;
                    io::stdout().write_all(&text)
                }
                Target::Stdout => io::stdout().write_all(&text),
                Target::File(file) => file.write(&text),
            });
            if written.is_err() {
                backlog.dropped_lines += text.iter().filter(|byte| **byte == b'\n').count() as u64;
            }
            text.clear();
            (spare, backlog.is_writing) = (text, false);
            self.changed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floods_leave_room_in_a_stalled_backlog() {
        let sink = Sink { shared: Arc::default(), backlog_bytes: 10_000 };
        let push = |service: &str| {
            let source = Source::of_line(format!(r#"{{"service": "{service}", "kind": "output"}}"#).as_bytes());
            sink.push_from(&source.unwrap(), |text| writeln!(text, "{service}").unwrap());
        };
        for _ in 0..10_000 {
            ["a", "b", "c"].into_iter().for_each(push);
        }
        push("quiet");
        let backlog = sink.shared.backlog.lock();
        assert!(backlog.text.ends_with(b"quiet\n") && backlog.text.len() < 10_000 && backlog.dropped_lines > 0);
    }
}
