//! CPU per proxied request, beside other proxies. `docs/benchmarks.md` has the method.

mod commands;
#[path = "../common/mod.rs"]
mod common;
mod footprint;
mod helper;
mod lineup;
mod queueing;
mod scenarios;
mod settings;

use anyhow::Result;
use common::{cpu, is_selected, median};
use lineup::{Lineup, Proxy};
use scenarios::Scenario;

fn main() -> Result<()> {
    idlewake::sys::process::set_descriptor_limit(None)?;
    if let Some(result) = helper::run_if_asked() {
        return result;
    }
    for scenario in scenarios::all().iter().filter(|scenario| is_selected(scenario.name)) {
        compare(scenario)?;
    }
    for (part, measure) in footprint::PARTS {
        if is_selected(part) {
            measure()?;
        }
    }
    Ok(())
}

struct Round {
    requests: f64,
    /// Microseconds of CPU for each.
    cost: f64,
}

/// For the latency at half load.
const LATENCY_ROUNDS: usize = 5;

fn compare(scenario: &Scenario) -> Result<()> {
    let lineup = Lineup::start(scenario)?;
    let proxies = &lineup.proxies;
    for proxy in proxies {
        scenario.load(proxy, 1)?;
    }
    let runs = interleave(proxies, scenario.rounds, |proxy| {
        let before = cpu(proxy.pid)?;
        let requests = scenario.load(proxy, scenario.seconds)?;
        let cost = (cpu(proxy.pid)? - before) / requests * 1e6;
        Ok(Round { requests: requests / f64::from(scenario.seconds), cost })
    })?;
    let rates: Vec<_> = runs.iter().map(|own| median(own.iter().map(|round| round.requests))).collect();
    let half_load = rates.iter().copied().fold(f64::MAX, f64::min) / 2.0;
    let p99s = interleave(proxies, LATENCY_ROUNDS, |proxy| scenario.p99_ms(proxy, half_load))?;
    println!("{}", scenario.name);
    for (((proxy, own), rate), p99s) in proxies.iter().zip(&runs).zip(rates).zip(p99s) {
        let ratio = median(own.iter().zip(&runs[0]).map(|(theirs, ours)| theirs.cost / ours.cost));
        let p99 = p99s.into_iter().collect::<Option<Vec<_>>>().map(median);
        let p99 = p99.map(|p99| format!("; p99 {p99:.2} ms at {half_load:.0} a second"));
        let cost = median(own.iter().map(|round| round.cost));
        println!(
            "  {:22} {cost:7.1} µs, {ratio:.2} of ours, {rate:.0} a second{}",
            proxy.name,
            p99.unwrap_or_default()
        );
    }
    Ok(())
}

/// Each proxy's results. Rounds are short, and each starts with another proxy: a shared machine drifts by a fifth within seconds.
fn interleave<T>(proxies: &[Proxy], rounds: usize, measure: impl Fn(&Proxy) -> Result<T>) -> Result<Vec<Vec<T>>> {
    let mut results: Vec<_> = proxies.iter().map(|_| Vec::new()).collect();
    for index in (0..rounds).flat_map(|round| (0..proxies.len()).map(move |turn| (turn + round) % proxies.len())) {
        results[index].push(measure(&proxies[index])?);
    }
    Ok(results)
}
