//! CPU per proxied request, beside nginx and HAProxy. `docs/benchmarks.md` has the method.

#[path = "../common/mod.rs"]
mod common;
mod footprint;
mod proxies;

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use common::{Cpu, cpu, is_selected, median, on_cores, output};
use proxies::{LOAD_CORE, Lineup};

/// Many short rounds: a shared machine drifts by a fifth within seconds.
const ROUNDS: usize = 21;

struct Scenario {
    name: &'static str,
    body_size: usize,
    headers: &'static [&'static str],
}

const BROWSER_HEADERS: &[&str] = &[
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Language: en-GB,en;q=0.9",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Connection: keep-alive",
    "Referer: https://example.org/some/earlier/page",
    "Sec-Fetch-Dest: document",
    "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-Site: same-origin",
    "Cookie: session=0123456789abcdef0123456789abcdef0123456789abcdef; theme=dark; consent=1",
];

const SCENARIOS: &[Scenario] = &[
    Scenario { name: "small", body_size: 13, headers: &[] },
    Scenario { name: "browser", body_size: 4000, headers: BROWSER_HEADERS },
];

fn main() -> Result<()> {
    for scenario in SCENARIOS.iter().filter(|scenario| is_selected(scenario.name)) {
        compare(scenario)?;
    }
    if is_selected("calls") {
        footprint::system_calls(&SCENARIOS[0])?;
    }
    if is_selected("idle") {
        footprint::idle()?;
    }
    Ok(())
}

impl Scenario {
    /// Returns how many requests were answered.
    fn load(&self, address: SocketAddr, seconds: u32) -> Result<f64> {
        let mut wrk = on_cores(LOAD_CORE, "wrk");
        wrk.args(["-t1", "-c64", &format!("-d{seconds}s"), "-H", "Host: app.localhost"]);
        let report =
            output(wrk.args(self.headers.iter().flat_map(|header| ["-H", header])).arg(format!("http://{address}/")))?;
        ensure!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "requests failed:\n{report}");
        let count = report.lines().find_map(|line| line.split_once(" requests in ")).context("wrk gave no count")?.0;
        Ok(count.trim().parse()?)
    }
}

fn compare(scenario: &Scenario) -> Result<()> {
    let lineup = Lineup::start(scenario.body_size)?;
    let proxies = lineup.proxies();
    let mut runs = vec![Vec::new(); proxies.len()];
    for proxy in &proxies {
        scenario.load(proxy.address, 1)?;
    }
    for round in 0..ROUNDS {
        // Each round starts with another proxy, so that drift favours none.
        for index in (0..proxies.len()).map(|turn| (turn + round) % proxies.len()) {
            let before = cpu(proxies[index].pid)?;
            let requests = scenario.load(proxies[index].address, 1)?;
            let after = cpu(proxies[index].pid)?;
            runs[index].push(Cpu {
                user: (after.user - before.user) / requests,
                total: (after.total - before.total) / requests,
            });
        }
    }
    println!("\n{:12} {:>10} {:>10} {:>14}", scenario.name, "µs CPU", "user", "over idlewake");
    for (proxy, own) in proxies.iter().zip(&runs) {
        let ratio = median(own.iter().zip(&runs[0]).map(|(theirs, ours)| theirs.total / ours.total));
        let micros = |part: fn(&Cpu) -> f64| median(own.iter().map(part)) * 1e6;
        println!("{:12} {:10.2} {:10.2} {ratio:13.2}x", proxy.name, micros(|cpu| cpu.total), micros(|cpu| cpu.user));
    }
    Ok(())
}
