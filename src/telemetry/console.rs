//! Standard output.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use super::sink::{Sink, Target};

const BACKLOG_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Console(pub(super) Arc<Sink>);

impl Console {
    pub fn start() -> io::Result<Self> {
        Ok(Self(Sink::start(Target::Stdout, BACKLOG_BYTES)?.into()))
    }

    pub fn print(&self, line: fmt::Arguments<'_>) {
        self.0.push(|text| drop(writeln!(text, "{line}")));
    }

    /// News of the proxy itself.
    pub fn announce(&self, news: &str) {
        news.lines().for_each(|line| self.print(format_args!("idlewake: {}", super::printable(line))));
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
