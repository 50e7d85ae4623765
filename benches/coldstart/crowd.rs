//! Fifty services waking together, beside warm traffic.

use std::net::TcpStream;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::common::{IDLEWAKE, Idlewake, median, percentile};
use crate::ways::ask;

const SERVICES: usize = 50;
const ROUNDS: usize = 10;

pub fn fifty_at_once() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let sleepers: String = (0..SERVICES)
        .map(|index| format!("  s{index}: {{entrypoint: {IDLEWAKE} sample-app --boot 300ms}}\n"))
        .collect();
    let proxy = Idlewake::serve(
        IDLEWAKE,
        folder.path(),
        &format!("services:\n{sleepers}  default: {{entrypoint: {IDLEWAKE} sample-app}}"),
    )?;
    proxy.cli(&["wake", "default"])?;
    println!(
        "\napps that boot in 300 ms, {ROUNDS} rounds\n{:18} {:>9} {:>9} {:>10} {:>10}",
        "ms", "cold p50", "cold max", "warm p50", "warm p99"
    );
    for count in [1, SERVICES] {
        let mut cold = Vec::new();
        let mut warm = Vec::new();
        for _ in 0..ROUNDS {
            wake_together(&proxy, count, &mut cold, &mut warm)?;
            for index in 0..count {
                proxy.cli(&["sleep", &format!("s{index}")])?;
            }
        }
        let cold_median = median(cold.clone());
        let warm_median = median(warm.clone());
        println!(
            "{:18} {cold_median:9.1} {:9.1} {warm_median:10.2} {:10.2}",
            format!("{count} waking"),
            percentile(cold, 100.0),
            percentile(warm, 99.0)
        );
    }
    Ok(())
}

fn wake_together(proxy: &Idlewake, count: usize, cold: &mut Vec<f64>, warm: &mut Vec<f64>) -> Result<()> {
    let gate = &Barrier::new(count + 1);
    let done = &AtomicBool::new(false);
    let streams = (0..=count).map(|_| TcpStream::connect(proxy.address)).collect::<Result<Vec<_>, _>>()?;
    std::thread::scope(|scope| {
        let steady = scope.spawn(|| {
            gate.wait();
            while !done.load(Relaxed) {
                warm.push(ask(&streams[count], "localhost", Instant::now())?.total);
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        });
        let wake = |(index, stream)| {
            scope.spawn(move || {
                gate.wait();
                ask(stream, &format!("s{index}.localhost"), Instant::now())
            })
        };
        let wakers: Vec<_> = streams[..count].iter().enumerate().map(wake).collect();
        let times: Result<Vec<_>> =
            wakers.into_iter().map(|waker| waker.join().map_err(|_| anyhow!("a client panicked"))?).collect();
        done.store(true, Relaxed);
        cold.extend(times?.iter().map(|time| time.total));
        steady.join().map_err(|_| anyhow!("a client panicked"))?
    })
}
