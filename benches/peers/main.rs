//! CPU per proxied request, beside nginx and HAProxy. `docs/benchmarks.md` has the method.

#[path = "../common/mod.rs"]
mod common;
mod footprint;
mod helper;
mod proxies;
mod routing;
mod scenarios;

use anyhow::Result;
use common::{Cpu, cpu, is_selected, median};
use proxies::Lineup;
use scenarios::Scenario;

fn main() -> Result<()> {
    idlewake::sys::process::set_descriptor_limit(None)?;
    if let Some(result) = helper::run_if_asked() {
        return result;
    }
    println!("{:14} {:>18} {:>18} {:>18} {:>14}", "µs CPU (user)", "idlewake", "nginx", "haproxy", "best peer / us");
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
        let requests = scenario.load(&proxies[index], 1)?;
        let after = cpu(proxies[index].pid)?;
        runs[index]
            .push(Cpu { user: (after.user - before.user) / requests, total: (after.total - before.total) / requests });
    }
    print!("{:14}", scenario.name);
    for own in &runs {
        let micros = |part: fn(&Cpu) -> f64| median(own.iter().map(part)) * 1e6;
        print!(" {:>18}", format!("{:.1} ({:.1})", micros(|cpu| cpu.total), micros(|cpu| cpu.user)));
    }
    print!("{:1$}", "", 19 * (3 - runs.len()));
    let ratios =
        runs[1..].iter().map(|peer| median(peer.iter().zip(&runs[0]).map(|(theirs, ours)| theirs.total / ours.total)));
    println!(" {:13.2}x", ratios.fold(f64::MAX, f64::min));
    Ok(())
}
