//! Standard output.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use super::entry::printable;
use super::sink::{Sink, SinkOutput};

const BACKLOG_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Console {
    pub(super) sink: Arc<Sink>,
}

impl Console {
    pub fn start() -> io::Result<Self> {
        Ok(Self { sink: Sink::start(SinkOutput::Stdout, BACKLOG_BYTES)?.into() })
    }

    /// The test runner cannot capture what another thread prints.
    #[cfg(test)]
    pub fn in_file(path: &std::path::Path) -> anyhow::Result<Self> {
        Ok(Self { sink: Sink::to_file(path, u64::MAX, super::log_file::Oldest::Dropped)?.into() })
    }

    pub fn print(&self, line: fmt::Arguments<'_>) {
        self.sink.push(|text| {
            let _ = writeln!(text, "{line}");
        });
    }

    /// Prints news of the proxy itself.
    pub fn announce(&self, news: &str) {
        for line in news.lines() {
            self.print(format_args!("idlewake: {}", printable(line)));
        }
    }
}

/// `tracing` writes here, each of its lines in one call.
impl Write for Console {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.print(format_args!("{}", printable(String::from_utf8_lossy(line).trim())));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
