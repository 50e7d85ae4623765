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
use lineup::Lineup;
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

#[derive(Clone)]
struct Round {
    requests: f64,
    /// Microseconds of CPU for each.
    cost: f64,
}

fn compare(scenario: &Scenario) -> Result<()> {
    let lineup = Lineup::start(scenario)?;
    let proxies = &lineup.proxies;
    let mut runs = vec![Vec::new(); proxies.len()];
    for proxy in proxies {
        scenario.load(proxy, 1)?;
    }
    // Many short rounds, each starting with another proxy: a shared machine drifts by a fifth within seconds.
    for index in
        (0..scenario.rounds).flat_map(|round| (0..proxies.len()).map(move |turn| (turn + round) % proxies.len()))
    {
        let before = cpu(proxies[index].pid)?;
        let requests = scenario.load(&proxies[index], scenario.seconds)?;
        let cost = (cpu(proxies[index].pid)? - before) / requests * 1e6;
        runs[index].push(Round { requests: requests / f64::from(scenario.seconds), cost });
    }
    let rates: Vec<_> = runs.iter().map(|own| median(own.iter().map(|round| round.requests))).collect();
    let half_load = rates.iter().copied().fold(f64::MAX, f64::min) / 2.0;
    println!("{}", scenario.name);
    for ((proxy, own), rate) in proxies.iter().zip(&runs).zip(rates) {
        let ratio = median(own.iter().zip(&runs[0]).map(|(theirs, ours)| theirs.cost / ours.cost));
        let p99 = scenario.p99_ms(proxy, half_load)?.map(|p99| format!("; p99 {p99:.2} ms at {half_load:.0} a second"));
        let cost = median(own.iter().map(|round| round.cost));
        println!(
            "  {:22} {cost:7.1} µs, {ratio:.2} of ours, {rate:.0} a second{}",
            proxy.name,
            p99.unwrap_or_default()
        );
    }
    Ok(())
}
