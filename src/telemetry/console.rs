//! Standard output, written by a thread of its own so that a stalled reader stalls nothing else.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Past this much unwritten text, lines are dropped and counted.
const BACKLOG_BYTES: usize = 1 << 20;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Console(Arc<Shared>);

#[derive(Default)]
struct Shared {
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    text: Vec<u8>,
    dropped_lines: u64,
    writing: bool,
}

impl Console {
    pub fn start() -> io::Result<Self> {
        let console = Self(Arc::default());
        let shared = console.0.clone();
        std::thread::Builder::new().name("console".into()).spawn(move || shared.write_forever())?;
        Ok(console)
    }

    pub fn print(&self, line: fmt::Arguments<'_>) {
        let mut backlog = self.0.backlog.lock();
        if backlog.text.len() < BACKLOG_BYTES {
            let _ = writeln!(backlog.text, "{line}");
        } else {
            backlog.dropped_lines += 1;
        }
        self.0.changed.notify_all();
    }

    /// News of the proxy itself.
    pub fn announce(&self, news: &str) {
        news.lines().for_each(|line| self.print(format_args!("idlewake: {}", super::printable(line))));
    }

    /// Waits a moment for the last lines to be written.
    pub fn finish(&self) {
        let mut backlog = self.0.backlog.lock();
        self.0.changed.wait_while_for(&mut backlog, |backlog| backlog.writing || !backlog.text.is_empty(), FLUSH_LIMIT);
    }
}

impl Shared {
    fn write_forever(&self) {
        let mut backlog = self.backlog.lock();
        loop {
            self.changed.wait_while(&mut backlog, |backlog| backlog.text.is_empty());
            let Backlog { mut text, dropped_lines, .. } =
                std::mem::replace(&mut *backlog, Backlog { writing: true, ..Backlog::default() });
            if dropped_lines > 0 {
                let _ =
                    writeln!(text, "idlewake: {dropped_lines} lines were dropped, because nothing read them in time");
            }
            // With nobody to read, there is nobody to tell either.
            let _ = parking_lot::MutexGuard::unlocked(&mut backlog, || io::stdout().write_all(&text));
            backlog.writing = false;
            self.changed.notify_all();
        }
    }
}

/// For `tracing`, which writes each of its lines in one call.
impl Write for Console {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.print(format_args!("{}", super::printable(String::from_utf8_lossy(line).trim())));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
