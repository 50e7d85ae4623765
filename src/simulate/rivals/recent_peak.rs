//! The highest of the counts seen within a window.

use std::collections::VecDeque;
use std::time::Duration;

use crate::engine::Time;

struct SeenCount {
    time: Time,
    count: u32,
}

#[derive(Default)]
pub(super) struct RecentPeak {
    /// Only the counts that no later one has reached are kept, so the oldest is the highest.
    candidates: VecDeque<SeenCount>,
}

impl RecentPeak {
    /// Returns the peak, with this count included.
    pub fn add(&mut self, now: Time, count: u32, window: Duration) -> u32 {
        while self.candidates.pop_back_if(|seen| seen.count <= count).is_some() {}
        while self.candidates.pop_front_if(|seen| now - seen.time >= window).is_some() {}
        self.candidates.push_back(SeenCount { time: now, count });
        self.candidates[0].count
    }
}
