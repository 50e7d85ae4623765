//! Counts and times, in memory that does not grow with the length of a run.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use super::series::{Series, plot_width};
use super::summary::Summary;
use crate::client::{Answer, ErrorKind};
use crate::report::OutputFile;
use crate::spread::Times;

/// A run is cut into this many parts, whose scatter gives a comparison its confidence intervals.
const BATCHES: u32 = 10;

pub(super) struct Recorder {
    requests: u64,
    bytes: u64,
    statuses: BTreeMap<u16, u64>,
    errors: BTreeMap<ErrorKind, u64>,
    latency: Times,
    cold: Times,
    warm: Times,
    lag: Times,
    timeline: Series,
    batches: Series,
    csv: Csv,
}

/// The file that gets a row for each request.
enum Csv {
    Off,
    Writing(OutputFile),
    Failed(anyhow::Error),
}

impl Recorder {
    pub fn new(span: Duration, csv: Option<&Path>) -> anyhow::Result<Self> {
        let csv = match csv {
            Some(path) => {
                let mut file = OutputFile::prepare(path)?;
                writeln!(file, "offset_s,latency_ms,status,error,cold,bytes")?;
                Csv::Writing(file)
            }
            None => Csv::Off,
        };
        Ok(Self {
            requests: 0,
            bytes: 0,
            statuses: BTreeMap::new(),
            errors: BTreeMap::new(),
            latency: Times::default(),
            cold: Times::default(),
            warm: Times::default(),
            lag: Times::default(),
            timeline: Series::new(plot_width(span)),
            batches: Series::new((span / BATCHES).max(Duration::from_millis(1))),
            csv,
        })
    }

    pub fn record_lag(&mut self, lag: Duration) {
        self.lag.record(lag);
    }

    pub fn record(&mut self, due: Duration, latency: Duration, result: Result<Answer, ErrorKind>) {
        let error = match result {
            Ok(Answer { status: 400..500, .. }) => Some(ErrorKind::Status4xx),
            Ok(Answer { status: 500.., .. }) => Some(ErrorKind::Status5xx),
            Ok(_) => None,
            Err(error) => Some(error),
        };
        self.requests += 1;
        if let Some(error) = error {
            *self.errors.entry(error).or_default() += 1;
        }
        if let Ok(answer) = result {
            self.bytes += answer.bytes;
            *self.statuses.entry(answer.status).or_default() += 1;
            if answer.cold.is_some() {
                self.cold.record(latency);
            } else {
                self.warm.record(latency);
            }
        }
        // Leaving timeouts out would hide a stall; putting quick failures in would flatter.
        let counted = match result {
            Ok(_) | Err(ErrorKind::Timeout) => Some(latency),
            Err(_) => None,
        };
        if let Some(latency) = counted {
            self.latency.record(latency);
        }
        self.timeline.record(due + latency, counted, error.is_some());
        self.batches.record(due + latency, counted, error.is_some());

        if let Csv::Writing(file) = &mut self.csv
            && let Err(failure) = write_row(file, due, latency, result.ok(), error)
        {
            self.csv = Csv::Failed(failure.into());
        }
    }

    pub fn tally(&self) -> String {
        format!("{} requests, {} errors", self.requests, self.errors.values().sum::<u64>())
    }

    pub fn summarize(&mut self, elapsed: Duration) -> Summary {
        let mut warnings = Vec::new();
        if let Err(error) = self.save_csv() {
            warnings.push(format!("the CSV file was not written: {error:#}"));
        }
        let mut batches = self.batches.finish(elapsed);
        batches.truncate(BATCHES as usize);
        Summary {
            duration_s: elapsed.as_secs_f64(),
            requests: self.requests,
            errors: self.errors.values().sum(),
            rate: self.requests as f64 / elapsed.as_secs_f64(),
            bytes: self.bytes,
            statuses: self.statuses.clone(),
            errors_by_kind: self.errors.clone(),
            latency_ms: self.latency.spread(),
            cold_ms: self.cold.spread(),
            warm_ms: self.warm.spread(),
            send_lag_ms: self.lag.spread(),
            histogram: self.latency.bars(),
            samples: Summary::samples_of(&batches),
            timeline: self.timeline.finish(elapsed),
            warnings,
            ..Summary::default()
        }
    }

    fn save_csv(&mut self) -> anyhow::Result<()> {
        match std::mem::replace(&mut self.csv, Csv::Off) {
            Csv::Off => Ok(()),
            // A run with no answer has failed, and replaces no earlier result.
            Csv::Writing(_) if self.statuses.is_empty() => Ok(()),
            Csv::Writing(file) => file.save(),
            Csv::Failed(error) => Err(error),
        }
    }
}

fn write_row(
    file: &mut OutputFile,
    due: Duration,
    latency: Duration,
    answer: Option<Answer>,
    error: Option<ErrorKind>,
) -> io::Result<()> {
    let offset_s = due.as_secs_f64();
    let latency_ms = latency.as_secs_f64() * 1e3;
    let status = answer.map_or(0, |answer| answer.status);
    let error = error.map_or("", <&str>::from);
    let cold = answer.is_some_and(|answer| answer.cold.is_some());
    let bytes = answer.map_or(0, |answer| answer.bytes);
    writeln!(file, "{offset_s:.6},{latency_ms:.3},{status},{error},{cold},{bytes}")
}
