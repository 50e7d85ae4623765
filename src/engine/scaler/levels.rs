//! Remembers when each count of instances was last needed.

use std::time::Duration;

use crate::engine::{Alarm, Time};

/// Level `k` is needed while the load calls for `k` instances or more.
#[derive(Debug, Default)]
pub struct Levels {
    needed: usize,
    /// There is an entry for each level that is kept. The first `needed` entries are stale.
    last_needed: Vec<Time>,
}

impl Levels {
    /// When a level that is kept stopped being needed.
    pub fn released(&self, level: usize) -> Option<Time> {
        if level <= self.needed {
            return None;
        }
        self.last_needed.get(level - 1).copied()
    }

    /// The highest level that is needed, or was within its `hold`.
    pub fn keep(&mut self, now: Time, want: u32, hold: impl Fn(u32) -> Duration, alarm: &mut Alarm) -> u32 {
        let want = want as usize;
        if want > self.last_needed.len() {
            self.last_needed.resize(want, now);
        }
        if want < self.needed {
            self.last_needed[want..self.needed].fill(now);
        }
        self.needed = want;
        while let Some(&since) = self.last_needed[want..].last()
            && alarm.reached(now, since + hold(self.last_needed.len() as u32))
        {
            self.last_needed.pop();
        }
        self.last_needed.len() as u32
    }
}
