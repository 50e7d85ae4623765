//! Counts and times, in memory that does not grow with the length of a run.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use super::Summary;
use super::series::{Series, plot_width};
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
    csv: anyhow::Result<Option<OutputFile>>,
}

impl Recorder {
    pub fn new(span: Duration, csv: Option<&Path>) -> anyhow::Result<Self> {
        let create = |path: &Path| {
            let mut file = OutputFile::prepare(path)?;
            writeln!(file, "offset_s,latency_ms,status,error,cold,bytes")?;
            anyhow::Ok(file)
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
            csv: Ok(csv.map(create).transpose()?),
        })
    }

    pub fn lag(&mut self, lag: Duration) {
        self.lag.record(lag);
    }

    pub fn record(&mut self, due: Duration, latency: Duration, result: Result<Answer, ErrorKind>) {
        let error = match result {
            Ok(Answer { status: 400..500, .. }) => Some(ErrorKind::Status4xx),
            Ok(Answer { status: 500.., .. }) => Some(ErrorKind::Status5xx),
            _ => result.err(),
        };
        self.requests += 1;
        if let Some(error) = error {
            *self.errors.entry(error).or_default() += 1;
        }
        if let Ok(answer) = result {
            self.bytes += answer.bytes;
            *self.statuses.entry(answer.status).or_default() += 1;
            if answer.cold.is_some() { &mut self.cold } else { &mut self.warm }.record(latency);
        }
        // Leaving timeouts out would hide a stall; putting quick failures in would flatter.
        let counted = matches!(result, Ok(_) | Err(ErrorKind::Timeout)).then_some(latency);
        if let Some(latency) = counted {
            self.latency.record(latency);
        }
        self.timeline.record(due + latency, counted, error.is_some());
        self.batches.record(due + latency, counted, error.is_some());

        if let Ok(Some(file)) = &mut self.csv {
            let (status, cold, bytes) =
                result.map_or((0, false, 0), |answer| (answer.status, answer.cold.is_some(), answer.bytes));
            let (due, latency, error) =
                (due.as_secs_f64(), latency.as_secs_f64() * 1e3, error.map_or("", <&str>::from));
            if let Err(error) = writeln!(file, "{due:.6},{latency:.3},{status},{error},{cold},{bytes}") {
                self.csv = Err(error.into());
            }
        }
    }

    pub fn tally(&self) -> String {
        format!("{} requests, {} errors", self.requests, self.errors.values().sum::<u64>())
    }

    pub fn summarize(&mut self, elapsed: Duration) -> Summary {
        let saved = match std::mem::replace(&mut self.csv, Ok(None)) {
            // A run with no answer has failed, and replaces no earlier result.
            Ok(Some(file)) if !self.statuses.is_empty() => file.save(),
            unsaved => unsaved.map(drop),
        };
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
            warnings: saved.err().map(|error| format!("the CSV file was not written: {error:#}")).into_iter().collect(),
            ..Summary::default()
        }
    }
}
