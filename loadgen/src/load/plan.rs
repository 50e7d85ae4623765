//! What a run of load is to do.

use std::path::PathBuf;
use std::time::Duration;

use crate::arrivals::Arrivals;
use crate::client::Call;

pub struct Plan {
    pub call: Call,
    pub pace: Pace,
    /// The most requests in flight at once.
    pub concurrency: usize,
    pub timeout: Duration,
    /// A file to get a row for each request.
    pub csv: Option<PathBuf>,
}

pub enum Pace {
    /// Each request is sent when it is due, and timed from then, whatever became of the others.
    Open(Arrivals),
    /// Each lane sends its next request when its last is answered, for this long.
    Closed(Duration),
}
