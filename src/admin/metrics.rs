//! Prometheus's text format. Labels come from the files and from fixed lists, never from a request.
//!
//! Every series is there from the start, at 0, because `increase()` cannot see the event that creates one.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::time::SystemTime;

use strum::VariantArray;

use crate::driver::{Context, Phase};
use crate::proxy::REFUSAL_REASONS;
use crate::telemetry::{Condition, Histogram};

/// The alerts whose subject is a version.
const VERSION_CONDITIONS: [Condition; 4] =
    [Condition::StartFailed, Condition::CrashLoop, Condition::MetricUnavailable, Condition::AtMaximum];

#[derive(Default)]
struct Exposition {
    text: String,
    family: &'static str,
}

pub(super) fn render(context: &Context, certificates: &[(String, SystemTime)], buffered_bytes: u64) -> String {
    let (lineup, telemetry, mut out) = (context.lineup(), &context.telemetry, Exposition::default());
    let labels = |id: &crate::config::VersionId| format!("service=\"{}\",version=\"{}\"", id.service, id.version);
    let versions: Vec<_> =
        lineup.all().map(|pool| (labels(&pool.service.id), pool.status(), pool.totals(), &pool.tally)).collect();
    let tallies = || {
        versions
            .iter()
            .map(|(id, .., tally)| (&**id, *tally))
            .chain([("service=\"\",version=\"\"", &telemetry.unrouted)])
    };

    out.family("requests_total", "counter", "Requests, by the class of their status; none if the client left first.");
    for (id, tally) in tallies() {
        for (class, count) in tally.by_class() {
            out.sample(format_args!("{id},code=\"{class}\""), count);
        }
    }
    out.family("refusals_total", "counter", "Requests that the proxy answered with an error of its own.");
    for (id, tally) in tallies() {
        let counts = tally.refusals();
        for reason in REFUSAL_REASONS {
            out.sample(format_args!("{id},reason=\"{reason}\""), counts.get(reason).unwrap_or(&0));
        }
    }
    out.family("request_duration_seconds", "histogram", "From arrival to the end of the app's response.");
    versions.iter().for_each(|(id, _, totals, _)| out.histogram(id, &totals.latency));
    out.family("wait_seconds", "histogram", "From arrival to getting a slot.");
    versions.iter().for_each(|(id, _, totals, _)| out.histogram(id, &totals.wait));
    out.family("requests_waiting", "gauge", "Requests in a queue.");
    for (id, status, ..) in &versions {
        out.sample(id, status.pending + status.instances.iter().map(|instance| instance.queued).sum::<usize>());
    }
    out.family("requests_in_flight", "gauge", "Slots in use.");
    for (id, status, ..) in &versions {
        out.sample(id, status.instances.iter().map(|instance| instance.in_flight).sum::<u32>());
    }
    out.family("instances", "gauge", "Instances, by state.");
    for (id, status, ..) in &versions {
        for state in Phase::VARIANTS {
            let count = status.instances.iter().filter(|instance| instance.state == *state).count();
            out.sample(format_args!("{id},state=\"{state}\""), count);
        }
    }
    out.family("instance_seconds_total", "counter", "Time that instances have run, frozen ones aside.");
    versions.iter().for_each(|(id, _, totals, _)| out.sample(id, totals.instance_time.as_secs_f64()));
    out.family("cold_start_seconds", "histogram", "Instances' starts, by phase.");
    for (id, _, totals, _) in &versions {
        for (phase, times) in [("spawn", &totals.spawn), ("boot", &totals.boot), ("prepare", &totals.prepare)] {
            out.histogram(&format!("{id},phase=\"{phase}\""), times);
        }
    }
    out.family("start_duration_seconds", "histogram", "Instances' starts, whole.");
    versions.iter().for_each(|(id, _, totals, _)| out.histogram(id, &totals.start));
    out.family("decisions_total", "counter", "Changes in the count of instances.");
    for (id, _, totals, _) in &versions {
        for (direction, decisions) in [("out", totals.scaled_out), ("in", totals.scaled_in)] {
            out.sample(format_args!("{id},direction=\"{direction}\",result=\"done\""), decisions.done);
            out.sample(format_args!("{id},direction=\"{direction}\",result=\"failed\""), decisions.failed);
        }
    }
    out.family("certificate_expiry_timestamp_seconds", "gauge", "When a certificate from a file or from ACME expires.");
    for (name, end) in certificates.iter().cloned().collect::<BTreeMap<_, _>>() {
        out.sample(
            format_args!("name=\"{}\"", escaped(&name)),
            end.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
        );
    }
    out.family("alerts", "gauge", "1 while an alert is firing.");
    let mut alerts = BTreeMap::new();
    for pool in lineup.all() {
        alerts.extend(VERSION_CONDITIONS.map(|condition| ((condition, pool.service.id.to_string()), 0)));
    }
    alerts.extend(certificates.iter().map(|(name, _)| ((Condition::Certificate, name.clone()), 0)));
    alerts.extend(telemetry.alerts.active().into_iter().map(|alert| ((alert.condition, alert.subject), 1)));
    for ((condition, subject), value) in alerts {
        out.sample(format_args!("condition=\"{condition}\",subject=\"{}\"", escaped(&subject)), value);
    }
    out.family("log_lines_dropped_total", "counter", "Lines that could not be written in time, or at all.");
    telemetry.dropped_lines().iter().for_each(|(log, count)| out.sample(format_args!("log=\"{log}\""), count));
    out.family("buffered_bytes", "gauge", "Bodies that the proxy holds, in memory and on disk.");
    let _ = writeln!(out.text, "idlewake_buffered_bytes {buffered_bytes}");
    out.text
}

fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

/// Writing to a string cannot fail.
impl Exposition {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP idlewake_{name} {help}\n# TYPE idlewake_{name} {kind}");
    }

    fn sample(&mut self, labels: impl Display, value: impl Display) {
        let _ = writeln!(self.text, "idlewake_{}{{{labels}}} {value}", self.family);
    }

    fn histogram(&mut self, labels: &str, times: &Histogram) {
        let (name, count, sum) = (self.family, times.count(), times.sum.as_secs_f64());
        for (bound, count) in times.cumulative() {
            let _ = writeln!(self.text, "idlewake_{name}_bucket{{{labels},le=\"{bound}\"}} {count}");
        }
        let _ = writeln!(self.text, "idlewake_{name}_bucket{{{labels},le=\"+Inf\"}} {count}");
        let _ = writeln!(self.text, "idlewake_{name}_sum{{{labels}}} {sum}\nidlewake_{name}_count{{{labels}}} {count}");
    }
}
