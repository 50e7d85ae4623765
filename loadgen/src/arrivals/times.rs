//! The times at which requests are due.

use std::time::Duration;

/// Times from the start of a run, in order, made as they are needed.
pub struct Arrivals {
    pub times: Box<dyn Iterator<Item = Duration> + Send>,
    pub span: Duration,
}

impl Arrivals {
    pub fn cut_at(self, end: Duration) -> Self {
        Self { times: Box::new(self.times.take_while(move |time| *time < end)), span: self.span.min(end) }
    }
}
