//! Logs and events. Writing one never waits on whoever reads them.

mod console;
mod entry;
mod instance_log;
mod journal;
mod phases;

pub use console::Console;
pub use entry::{DecisionRecord, Entry, Kind, printable};
pub use instance_log::{InstanceLog, LineSplitter};
pub use journal::{Journal, Page};
pub use phases::Phases;

const LOG_BYTES: usize = 4 << 20;
const EVENT_BYTES: usize = 2 << 20;

pub struct Telemetry {
    pub console: Console,
    /// What apps printed, with the events among it.
    pub logs: Journal,
    /// Kept apart as well, so that a chatty app cannot push them out.
    pub events: Journal,
}

impl Telemetry {
    pub fn new(console: Console) -> Self {
        Self { console, logs: Journal::new(LOG_BYTES), events: Journal::new(EVENT_BYTES) }
    }

    pub fn record(&self, entry: Entry) {
        self.console.print(format_args!("{entry}"));
        if !matches!(entry.kind, Kind::Output | Kind::RequestFailed) {
            self.events.push(entry.clone());
        }
        self.logs.push(entry);
    }
}
