//! One instance's output and events, tagged with its name.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::entry::{Entry, Kind};
use super::hub::Telemetry;
use super::phases::Phases;
use crate::config::VersionId;

/// A longer line is cut into several.
const MAX_LINE_BYTES: usize = 16 * 1024;
const TAIL_LINES: usize = 20;

pub struct InstanceLog {
    telemetry: Arc<Telemetry>,
    version: VersionId,
    /// This is `None` for the version's build.
    name: Option<u32>,
    tail: Mutex<VecDeque<String>>,
}

impl InstanceLog {
    pub fn new(telemetry: Arc<Telemetry>, version: VersionId, name: Option<u32>) -> Self {
        Self { telemetry, version, name, tail: Mutex::default() }
    }

    pub fn event(&self, kind: Kind, message: &str) {
        self.telemetry.record(Entry::now(&self.version, self.name, kind, message));
    }

    pub fn timed_event(&self, kind: Kind, what: &str, phases: &Phases) {
        let entry = Entry::now(&self.version, self.name, kind, &format!("{what} after {phases}"));
        self.telemetry.record(Entry { phases_ms: phases.in_millis(), ..entry });
    }

    pub fn last_output(&self) -> Vec<String> {
        self.tail.lock().iter().cloned().collect()
    }

    fn output(&self, line: &[u8]) {
        let entry = Entry::now(&self.version, self.name, Kind::Output, String::from_utf8_lossy(line).trim_end());
        let mut tail = self.tail.lock();
        if tail.len() == TAIL_LINES {
            tail.pop_front();
        }
        tail.push_back(entry.message.clone());
        self.telemetry.record(entry);
    }
}

/// Turns an app's bytes into log lines.
pub struct LineSplitter {
    log: Arc<InstanceLog>,
    partial: Vec<u8>,
}

impl LineSplitter {
    pub fn new(log: Arc<InstanceLog>) -> Self {
        Self { log, partial: Vec::new() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n').flat_map(|line| line.chunks(MAX_LINE_BYTES)) {
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.partial.len() >= MAX_LINE_BYTES {
                self.log.output(&self.partial);
                self.partial.clear();
            }
        }
    }

    pub fn finish(self) {
        if !self.partial.is_empty() {
            self.log.output(&self.partial);
        }
    }
}
