//! Logs, events, figures and alerts. Writing one never waits on whoever reads them.

mod access_file;
mod alert;
mod alerts;
mod console;
mod entry;
mod figures;
mod histogram;
mod history;
mod hub;
mod instance_log;
mod journal;
mod log;
mod log_file;
mod outcome;
mod phases;
mod request_counts;
mod share;
mod sink;
mod tally;
mod webhook;

pub use alert::{Alert, Condition};
pub use alerts::{Alerts, Raised};
pub use console::Console;
pub use entry::{DecisionRecord, Entry, Kind, printable};
pub use figures::{Figures, Totals};
pub use histogram::Histogram;
pub use history::History;
pub use hub::Telemetry;
pub use instance_log::{InstanceLog, LineSplitter};
pub use journal::{Journal, Page};
pub use log::Log;
pub use outcome::{EndedBy, Reason, RequestEnd, RequestOutcome, Served, Start};
pub use phases::Phases;
pub use request_counts::RequestCounts;
pub use sink::Sink;
pub use tally::{Class, ConnectionEnd, Tally};
