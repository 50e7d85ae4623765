//! The load generator's cost beside wrk and h2load, its memory, and its accuracy.

mod common;

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use common::{
    IDLEWAKE, Program, figure, free_address, is_selected, median, on_cores, output, turns, wait_for_listener,
};
use rustix::process::{Signal, kill_process};
use serde_json::Value;

const ROUNDS: usize = 11;

fn main() -> Result<()> {
    for (part, measure) in [("cost", cost as fn() -> _), ("memory", memory), ("accuracy", accuracy)] {
        if is_selected(part) {
            measure()?;
        }
    }
    Ok(())
}

fn app(flags: &[&str]) -> Result<(Program, String)> {
    let address = free_address()?;
    let program = Program::start(
        on_cores("1", IDLEWAKE).args(["sample-app", "--port", &address.port().to_string()]).args(flags),
    )?;
    wait_for_listener(address)?;
    Ok((program, format!("http://{address}/")))
}

/// Seconds of CPU used by the children that have ended.
fn spent_by_children() -> Result<f64> {
    Ok(idlewake::sys::usage::stat(rustix::process::getpid()).context("no figures")?.reaped.as_secs_f64())
}

fn cost() -> Result<()> {
    let (_app, url) = app(&["--body-size", "13"])?;
    // Each tool's flags, and the text that follows its count of requests.
    let tools = [
        (IDLEWAKE, "load -c 64 -d 2s", " requests in "),
        ("wrk", "-t1 -c64 -d2s", " requests in "),
        ("h2load", "--h1 -t1 -c64 -D2", " succeeded"),
    ];
    let mut rates = tools.map(|_| Vec::new());
    for index in turns(ROUNDS, tools.len()) {
        let (program, flags, marker) = tools[index];
        let before = spent_by_children()?;
        let report = output(on_cores("0", program).args(flags.split(' ')).arg(&url))?;
        let count =
            report.split_once(marker).and_then(|(before, _)| before.split_whitespace().last()).context("no count")?;
        rates[index].push(count.parse::<f64>()? / (spent_by_children()? - before));
    }
    println!("{:10} {:>22} {:>16}", "", "requests a CPU second", "idlewake over it");
    for (name, own) in ["idlewake", "wrk", "h2load"].into_iter().zip(&rates) {
        let ratio = median(own.iter().zip(&rates[0]).map(|(theirs, ours)| ours / theirs));
        println!("{name:10} {:22.0} {ratio:15.2}x", median(own.iter().copied()));
    }
    Ok(())
}

fn memory() -> Result<()> {
    let (_app, url) = app(&[])?;
    let load = Program::start(on_cores("0", IDLEWAKE).args(["load", &url, "-c", "64", "-d", "45s"]))?;
    for (wait, at) in [(4, 4), (36, 40)] {
        std::thread::sleep(Duration::from_secs(wait));
        println!(
            "resident after {at} s: {:.1} MB",
            figure(&format!("/proc/{}/status", load.pid().as_raw_pid()), "VmRSS")? / 1024.0
        );
    }
    Ok(())
}

fn accuracy() -> Result<()> {
    let latency = |url: &str| -> Result<Value> {
        let run = output(Command::new(IDLEWAKE).args(["load", url, "--rate", "200", "--duration", "5s", "--json"]))?;
        Ok(serde_json::from_str::<Value>(&run)?["latency_ms"].take())
    };
    let (_delayed, url) = app(&["--service-time", "50ms"])?;
    let known = latency(&url)?;
    println!("a delay of 50 ms: p50 {}, p99 {}", known["p50"], known["p99"]);

    let (server, url) = app(&[])?;
    let pid = server.pid();
    std::thread::spawn(move || {
        for (wait, signal) in [(2, Signal::STOP), (1, Signal::CONT)] {
            std::thread::sleep(Duration::from_secs(wait));
            let _ = kill_process(pid, signal);
        }
    });
    let stalled = latency(&url)?;
    println!("a stall of 1 s in 5 s: p50 {}, p99 {}, max {}", stalled["p50"], stalled["p99"], stalled["max"]);
    Ok(())
}
