//! One measure of the app's CPU, over a time that the proxy has asked for.

use std::time::{Duration, Instant};

use super::meter::cpu_time;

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

    /// The mean number of cores in use since the window began.
    pub fn cores(&self) -> f64 {
        cpu_time().saturating_sub(self.cpu_before).div_duration_f64(self.began.elapsed())
    }
}
