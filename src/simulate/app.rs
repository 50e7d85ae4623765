//! The app that is simulated.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct App {
    pub startup: Duration,
    /// The mean.
    pub service_time: Duration,
    /// The standard deviation of the service time, as a share of its mean. Service times are lognormal.
    pub spread: f64,
}

impl App {
    pub(super) fn service_times(&self, seed: u64) -> impl FnMut() -> Duration + use<> {
        let variance = (self.spread * self.spread).ln_1p();
        let (centre, deviation) = (self.service_time.as_secs_f64().ln() - variance / 2.0, variance.sqrt());
        // Apart from the arrivals' own stream of the same seed.
        let (mut random, mut spare) = (fastrand::Rng::with_seed(!seed), None);
        move || {
            // The Box-Muller transform makes normal values in pairs.
            let normal = spare.take().unwrap_or_else(|| {
                let (radius, (sine, cosine)) =
                    ((-2.0 * (1.0 - random.f64()).ln()).sqrt(), (std::f64::consts::TAU * random.f64()).sin_cos());
                spare = Some(radius * sine);
                radius * cosine
            });
            Duration::from_nanos(((centre + deviation * normal).exp() * 1e9) as u64)
        }
    }
}
