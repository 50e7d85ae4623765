//! One measure of the app's CPU, over a time that the proxy has asked for.

use std::time::{Duration, Instant};

use super::meter::cpu_time;
use crate::engine::Usage;
use crate::sys::process::{descendants, own_pid};
use crate::sys::usage::wants_cpu;

pub(super) struct CpuWindow {
    began: Instant,
    length: Duration,
    cpu_before: Duration,
}

impl CpuWindow {
    pub fn begin(length: Duration) -> Self {
        Self { began: Instant::now(), length, cpu_before: cpu_time() }
    }

    pub fn due(&self) -> Instant {
        self.began + self.length
    }

    /// The mean number of cores in use since the window began, once that is known.
    ///
    /// A very short window can show only that the app is at rest. If it is not, the window is made longer.
    pub fn cores(&mut self) -> Option<f64> {
        let elapsed = self.began.elapsed();
        if elapsed < self.length {
            return None;
        }
        let spent = cpu_time().saturating_sub(self.cpu_before);
        if elapsed >= Usage::SHORTEST_MEASURE {
            return Some(spent.div_duration_f64(elapsed));
        }
        if spent.is_zero() && !descendants(own_pid()).into_iter().any(wants_cpu) {
            return Some(0.0);
        }
        self.length = Usage::SHORTEST_MEASURE;
        None
    }
}
