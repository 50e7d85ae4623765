//! Logs, events, figures and alerts. Writing one never waits on whoever reads them.

mod alerts;
mod console;
mod entry;
mod figures;
mod histogram;
mod history;
mod instance_log;
mod journal;
mod log_file;
mod outcome;
mod phases;
mod share;
mod sink;
mod tally;
mod webhook;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;

pub use alerts::{Alert, Alerts, Condition, Raised};
pub use console::Console;
pub use entry::{DecisionRecord, Entry, Kind, printable};
pub use figures::{Figures, Totals};
pub use histogram::Histogram;
pub use history::History;
pub use instance_log::{InstanceLog, LineSplitter};
pub use journal::{Journal, Page};
pub use outcome::{EndedBy, Reason, RequestEnd, RequestOutcome, Served, Start};
pub use phases::Phases;
pub use sink::Sink;
pub use tally::{Class, Tally};

use crate::config::{AccessLog, LogFormat};
use log_file::{LogFile, Oldest};
use share::Source;
use sink::Target;

const LOG_BYTES: usize = 4 << 20;
const EVENT_BYTES: usize = 2 << 20;
const FILE_BACKLOG_BYTES: usize = 4 << 20;
const LOG_FILE_BYTES: u64 = 10 << 20;

pub struct Telemetry {
    pub console: Console,
    /// What apps printed, with the events among it.
    pub logs: Journal,
    /// Kept apart as well, so that a chatty app cannot push them out.
    pub events: Journal,
    pub alerts: Alerts,
    /// The requests that reached no version.
    pub unrouted: Mutex<Tally>,
    folder: PathBuf,
    file: Sink,
    access: Mutex<Option<(AccessLog, Arc<Sink>)>>,
}

impl Telemetry {
    /// Call it on the control thread.
    pub fn start(console: Console, folder: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            console,
            logs: Journal::new(LOG_BYTES),
            events: Journal::new(EVENT_BYTES),
            alerts: Alerts::start(),
            unrouted: Mutex::default(),
            file: open(folder.join("idlewake.log"), LOG_FILE_BYTES, Oldest::Archived)?,
            folder: folder.into(),
            access: Mutex::default(),
        })
    }

    pub fn record(&self, entry: Entry) {
        let entry = Arc::new(entry);
        let source = Source::of(&entry);
        self.console.0.push_from(&source, |text| drop(writeln!(text, "{entry}")));
        self.file.push_from(&source, |text| {
            let _ = serde_json::to_writer(&mut *text, &entry);
            text.push(b'\n');
        });
        if entry.kind.is_event() {
            self.events.push(entry.clone());
        }
        self.logs.push(entry);
    }

    /// The step that it returns puts the settings in force, and cannot fail.
    pub fn prepare_access_log(&self, settings: Option<&AccessLog>) -> anyhow::Result<impl FnOnce()> {
        let kept = self.access.lock().clone().filter(|(current, _)| Some(current) == settings);
        let start = |settings: &AccessLog| {
            let sink = match settings.file.as_deref() {
                Some(file) if file == "-" => self.console.0.clone(),
                file => {
                    open(file.map_or(self.folder.join("access.log"), Into::into), settings.max_size, Oldest::Dropped)?
                        .into()
                }
            };
            anyhow::Ok((settings.clone(), sink))
        };
        let next = kept.map(Ok).or_else(|| settings.map(start)).transpose()?;
        Ok(move || *self.access.lock() = next)
    }

    pub fn access_log(&self) -> Option<(LogFormat, Arc<Sink>)> {
        self.access.lock().as_ref().map(|(settings, sink)| (settings.format, sink.clone()))
    }

    /// For each log, the lines that could not be written in time, or at all.
    pub fn dropped_lines(&self) -> [(&'static str, u64); 3] {
        let access = self.access_log().map_or(0, |(_, sink)| sink.dropped_lines());
        [("console", self.console.0.dropped_lines()), ("file", self.file.dropped_lines()), ("access", access)]
    }

    pub fn finish(&self) {
        self.access_log().iter().for_each(|(_, sink)| sink.finish());
        self.file.finish();
        self.console.0.finish();
    }
}

fn open(path: PathBuf, size: u64, oldest: Oldest) -> anyhow::Result<Sink> {
    LogFile::open(path.clone(), size, oldest)
        .and_then(|file| Sink::start(Target::File(file), FILE_BACKLOG_BYTES))
        .with_context(|| format!("cannot write to {}", path.display()))
}
