//! The same trace in the simulator and against the real binary.

use std::fmt::Write;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use idlewake::telemetry::{Entry, Kind};
use idlewake_loadgen::arrivals::Shape;
use serde_json::Value;

use crate::common::{IDLEWAKE, Idlewake, output};

const SECONDS: u64 = 60;
const SERVICE_MS: f64 = 200.0;

pub fn compare() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let trace = folder.path().join("trace.csv");
    let rows = folder.path().join("rows.csv");
    let bursts = Shape::OnOff { rate: 30.0, on: Duration::from_secs(7), off: Duration::from_secs(6) }
        .arrivals(Duration::from_secs(SECONDS), Some(1));
    let mut text = "offset_s\n".to_owned();
    for time in bursts.times {
        writeln!(text, "{}", time.as_secs_f64())?;
    }
    std::fs::write(&trace, text)?;
    let scaling = "automatic_scaling: {max_concurrent_requests: 2, max_instances: 20, late_request_price: 1, idle_timeout: automatic}";
    let project = format!(
        "services:\n  default: {{entrypoint: {IDLEWAKE} sample-app --boot 1s --service-time {SERVICE_MS}ms, {scaling}}}"
    );
    let proxy = Idlewake::serve(IDLEWAKE, folder.path(), &project)?;

    output(
        Command::new(IDLEWAKE)
            .args(["load", &format!("http://{}/", proxy.address), "--trace"])
            .arg(&trace)
            .arg("--csv")
            .arg(&rows),
    )?;
    let end = jiff::Timestamp::now();
    let mut instance_seconds = 0.0;
    for line in proxy.cli(&["events", "--json"])?.lines() {
        let Entry { time, kind, .. } = serde_json::from_str(line)?;
        let seconds_left = end.duration_since(time).as_secs_f64().max(0.0);
        match kind {
            Kind::Starting => instance_seconds += seconds_left,
            Kind::Ended => instance_seconds -= seconds_left,
            _ => {}
        }
    }
    let latencies: Vec<f64> =
        std::fs::read_to_string(rows)?.lines().filter_map(|row| row.split(',').nth(1)?.parse().ok()).collect();
    let late = latencies.iter().filter(|latency| **latency > SERVICE_MS + 101.0).count() as f64;

    let flags = [
        "--cold",
        "--json",
        "--spread",
        "0",
        "--startup",
        "1s",
        "--service-time",
        &format!("{}ms", SERVICE_MS + 1.0),
        "--trace",
    ];
    let simulated: Value = serde_json::from_str(&output(
        Command::new(IDLEWAKE).arg("simulate").arg(folder.path()).args(flags).arg(&trace),
    )?)?;
    let number = |key| simulated[key].as_f64().context("a figure is missing");
    println!("\n{:10} {:>17} {:>7}", "", "instance-seconds", "late");
    println!("{:10} {instance_seconds:17.1} {:6.1}%", "real", 100.0 * late / latencies.len() as f64);
    println!(
        "{:10} {:17.1} {:6.1}%",
        "simulated",
        number("instance_seconds")?,
        100.0 * number("late_requests")? / number("requests")?
    );
    Ok(())
}
