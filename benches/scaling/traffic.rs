//! Traces from a folder, and synthetic traffic.

use std::f64::consts::TAU;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlewake_loadgen::arrivals::{Arrivals, Shape, Trace};

const HOUR: f64 = 3600.0;

pub struct Traffic {
    pub name: String,
    times: Arc<[Duration]>,
    span: Duration,
}

impl Traffic {
    fn new(name: &str, arrivals: Arrivals) -> Self {
        Self { name: name.into(), times: arrivals.times.collect(), span: arrivals.span }
    }

    /// A Poisson process whose rate is `share(t)` of `peak`.
    fn varying(name: &str, peak: f64, seconds: f64, seed: u64, share: impl Fn(f64) -> f64) -> Self {
        let all = Shape::Constant { rate: peak }.arrivals(Duration::from_secs_f64(seconds), Some(seed));
        let mut random = fastrand::Rng::with_seed(seed + 99);
        let thinned = all.times.filter(|time| random.f64() < share(time.as_secs_f64()));
        Self { name: name.into(), times: thinned.collect(), span: all.span }
    }

    pub fn arrivals(&self) -> Arrivals {
        let times = self.times.clone();
        Arrivals { times: Box::new((0..times.len()).map(move |index| times[index])), span: self.span }
    }
}

pub fn in_folder(folder: &Path) -> Result<Vec<Traffic>> {
    let mut paths: Vec<_> = folder
        .read_dir()?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "csv"))
        .collect();
    paths.sort();
    let mut traffic = Vec::new();
    for path in paths {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        traffic.push(Traffic::new(&name, Trace::read(&path)?.arrivals(1.0, 1)));
    }
    Ok(traffic)
}

pub fn steady(rate: f64, seconds: f64, seed: u64) -> Traffic {
    Traffic::varying(&format!("steady, {rate} a second"), rate, seconds, seed, |_| 1.0)
}

pub fn synthetic(seed: u64) -> [(&'static str, Vec<Traffic>); 3] {
    let wave = |period: f64| move |time: f64| 0.525 - 0.475 * (TAU * time / period).cos();
    let pulse = |period: f64, on: f64| move |time: f64| if time % period < on { 1.0 } else { 0.0 };
    // At `at` seconds, a crowd goes from its base to the peak in `rise` seconds, and then fades.
    let crowd = |base: f64, at: f64, rise: f64, fade: f64| {
        move |time: f64| {
            let risen = ((time - at) / rise).clamp(0.0, 1.0);
            let left = (-(time - at - rise).max(0.0) / fade).exp();
            base + (1.0 - base) * risen * left
        }
    };
    [
        ("steady", [0.2, 2.0, 20.0].map(|rate| steady(rate, HOUR, seed)).into()),
        (
            "periodic",
            vec![
                Traffic::varying("a wave of 20 min, up to 20 a second", 20.0, 2.0 * HOUR, seed, wave(1200.0)),
                Traffic::varying("a wave of 4 h, up to 3 a second", 3.0, 8.0 * HOUR, seed, wave(4.0 * HOUR)),
                Traffic::varying("10 a second for 1 min in 10", 10.0, 4.0 * HOUR, seed, pulse(600.0, 60.0)),
            ],
        ),
        (
            "flash crowd",
            vec![
                Traffic::varying("1 to 50 a second in 10 s", 50.0, HOUR, seed, crowd(0.02, 1200.0, 10.0, 200.0)),
                Traffic::varying(
                    "0.1 to 20 a second in 2 min",
                    20.0,
                    2.0 * HOUR,
                    seed,
                    crowd(0.005, 2400.0, 120.0, 600.0),
                ),
                Traffic::varying("5 to 100 a second in 1 min", 100.0, HOUR, seed, crowd(0.05, 1500.0, 60.0, 120.0)),
            ],
        ),
    ]
}
