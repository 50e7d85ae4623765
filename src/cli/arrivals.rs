//! The options that say when requests come.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use idlewake_loadgen::arrivals::{Arrivals, Shape, Trace};

use super::values::{positive_duration, positive_number};
use crate::config::duration;

pub(super) const DEFAULT_DURATION: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "Arrivals")]
#[group(skip)]
pub struct ArrivalArgs {
    /// Requests a second
    #[arg(short, long, value_name = "R", value_parser = positive_number, conflicts_with = "trace")]
    rate: Option<f64>,
    /// How long to go on [default: 10s, or the whole trace]
    #[arg(short, long, value_name = "D", value_parser = positive_duration)]
    pub duration: Option<Duration>,
    /// How the rate changes
    #[arg(long, value_enum, default_value_t, requires = "rate")]
    shape: ShapeName,
    /// Space the requests of any shape at random
    #[arg(long, requires = "rate")]
    poisson: bool,
    /// ramp: the rate at the start [default: 0]
    #[arg(long, value_name = "R", value_parser = positive_number, requires = "rate")]
    from_rate: Option<f64>,
    /// spike: the rate in the spike [default: ten times --rate]
    #[arg(long, value_name = "R", value_parser = positive_number, requires = "rate")]
    peak_rate: Option<f64>,
    /// spike, on-off: how long a burst lasts [default: a fifth of --duration]
    #[arg(long, value_name = "D", value_parser = positive_duration, requires = "rate")]
    on: Option<Duration>,
    /// spike: the time before it; on-off: the time between bursts [default: a fifth of --duration]
    #[arg(long, value_name = "D", value_parser = duration::parse, requires = "rate")]
    off: Option<Duration>,
    /// Replay a CSV file with `offset_s` for each request, or `offset_s,requests` for each bin
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Replay the trace this many times faster
    #[arg(long, value_name = "X", default_value = "1", value_parser = positive_number, requires = "trace")]
    speed: f64,
    /// For random spacing, and for spreading a trace's bins
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum ShapeName {
    #[default]
    Constant,
    Poisson,
    Ramp,
    Spike,
    OnOff,
}

impl ArrivalArgs {
    /// Returns `None` if neither a rate nor a trace is given.
    pub fn arrivals(&self) -> anyhow::Result<Option<Arrivals>> {
        if let Some(path) = &self.trace {
            let arrivals = Trace::read(path)?.arrivals(self.speed, self.seed);
            return Ok(Some(arrivals.cut_at(self.duration.unwrap_or(Duration::MAX))));
        }
        let Some(rate) = self.rate else { return Ok(None) };
        let span = self.duration.unwrap_or(DEFAULT_DURATION);
        let is_random = self.poisson || self.shape == ShapeName::Poisson;
        let seed = if is_random { Some(self.seed) } else { None };
        Ok(Some(self.shape(rate, span)?.arrivals(span, seed)))
    }

    fn shape(&self, rate: f64, span: Duration) -> anyhow::Result<Shape> {
        ensure!(self.from_rate.is_none() || self.shape == ShapeName::Ramp, "--from-rate needs --shape ramp");
        ensure!(self.peak_rate.is_none() || self.shape == ShapeName::Spike, "--peak-rate needs --shape spike");
        if self.on.is_some() || self.off.is_some() {
            let has_bursts = matches!(self.shape, ShapeName::Spike | ShapeName::OnOff);
            ensure!(has_bursts, "--on and --off need --shape spike or --shape on-off");
        }
        let on = self.on.unwrap_or(span / 5);
        let off = self.off.unwrap_or(span / 5);
        Ok(match self.shape {
            ShapeName::Constant | ShapeName::Poisson => Shape::Constant { rate },
            ShapeName::Ramp => Shape::Ramp { from: self.from_rate.unwrap_or(0.0), to: rate },
            ShapeName::Spike => {
                Shape::Spike { base: rate, peak: self.peak_rate.unwrap_or(rate * 10.0), at: off, length: on }
            }
            ShapeName::OnOff => Shape::OnOff { rate, on, off },
        })
    }
}
