//! The CPU that `protocol: tcp` takes for a round trip and for a gigabyte, beside HAProxy's `mode tcp`.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use idlewake::upstream::Address;
use rustix::process::Pid;

use crate::common::{
    IDLEWAKE, Idlewake, Program, cpu, free_address, median, on_cores, output, turns, wait_for_listener,
};
use crate::contenders::{LOAD_CORE, PROXY_CORE};
use crate::tcp_helper::TcpTraffic;

const ROUNDS: usize = 21;
const SPLICING: &str = "option splice-request\noption splice-response";
const LARGE_BUFFERS: &str = "tune.bufsize 131072\ntune.pipesize 1048576";

struct TcpProxy {
    pid: Pid,
    address: SocketAddr,
}

struct TcpRound {
    /// Round trips, or gigabytes.
    amount: f64,
    cpu_seconds: f64,
}

pub fn echo() -> Result<()> {
    compare(TcpTraffic::Echo, 64)?;
    compare(TcpTraffic::Echo, 1)
}

pub fn bulk() -> Result<()> {
    compare(TcpTraffic::Download, 4)?;
    compare(TcpTraffic::Upload, 4)
}

fn compare(traffic: TcpTraffic, connections: usize) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let own = std::env::current_exe()?.display().to_string();
    let our_address = free_address()?;
    let project = format!(
        "services:
  app:
    entrypoint: taskset -c {LOAD_CORE} {own} helper-tcp-app
    protocol: tcp
    expose: ['{our_address}']
    manual_scaling: {{instances: 1, max_concurrent_requests: 100}}"
    );
    let idlewake = Idlewake::serve_on_cores(PROXY_CORE, IDLEWAKE, folder.path(), &project)?;
    idlewake.cli(&["wake", "app"])?;
    let Address::Tcp(app) = idlewake.status_at("/versions/0/instances/0/address")? else { bail!("it has no port") };

    let their_address = free_address()?;
    std::fs::write(folder.path().join("haproxy.conf"), haproxy_settings(traffic, their_address, app))?;
    let haproxy =
        Program::start(on_cores(PROXY_CORE, "haproxy").args(["-db", "-f", "haproxy.conf"]).current_dir(&folder))?;
    wait_for_listener(their_address)?;

    let proxies = [
        TcpProxy { pid: idlewake.program.pid(), address: our_address },
        TcpProxy { pid: haproxy.pid(), address: their_address },
    ];
    let measure = |proxy: &TcpProxy| -> Result<TcpRound> {
        let before = cpu(proxy.pid)?;
        let words = ["helper-tcp-client", traffic.into(), &proxy.address.to_string(), &connections.to_string()];
        let amount = output(on_cores(LOAD_CORE, &own).args(words))?.trim().parse().context("no amount")?;
        Ok(TcpRound { amount, cpu_seconds: cpu(proxy.pid)? - before })
    };
    for proxy in &proxies {
        measure(proxy)?;
    }
    let mut rounds = [Vec::new(), Vec::new()];
    for index in turns(ROUNDS, proxies.len()) {
        rounds[index].push(measure(&proxies[index])?);
    }
    report(traffic, connections, &rounds);
    Ok(())
}

fn haproxy_settings(traffic: TcpTraffic, address: SocketAddr, app: SocketAddr) -> String {
    let buffers = if traffic == TcpTraffic::Echo { "" } else { LARGE_BUFFERS };
    let splicing = if traffic == TcpTraffic::Echo { "" } else { SPLICING };
    format!(
        "global
           nbthread 1
           maxconn 1000
           {buffers}
         listen all
           mode tcp
           timeout connect 5s
           timeout client 60s
           timeout server 60s
           {splicing}
           bind {address}
           server app {app}
"
    )
}

fn report(traffic: TcpTraffic, connections: usize, [ours, theirs]: &[Vec<TcpRound>; 2]) {
    let cost = |round: &TcpRound| round.cpu_seconds / round.amount;
    println!("tcp, {}, {connections} connections", <&str>::from(traffic));
    for (name, rounds) in [("idlewake", ours), ("haproxy", theirs)] {
        let seconds = median(rounds.iter().map(cost));
        let rate = median(rounds.iter().map(|round| round.amount));
        let ratio = median(rounds.iter().zip(ours).map(|(round, our_round)| cost(round) / cost(our_round)));
        if traffic == TcpTraffic::Echo {
            println!("  {name:9} {:6.2} µs a round trip, {ratio:.2} of ours, {rate:.0} a second", seconds * 1e6);
        } else {
            println!("  {name:9} {:6.1} ms a GB, {ratio:.2} of ours, {rate:.2} GB a second", seconds * 1e3);
        }
    }
}
