//! How long requests wait in front of eight instances that each serve one at a time.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use crate::common::percentile;
use crate::contenders::Contenders;
use crate::scenarios::QUEUEING;

const USUAL_MS: u64 = 5;
const SLOW_MS: u64 = 20 * USUAL_MS;
const SLOW_SHARE: f64 = 0.05;
const BUSY: f64 = 0.8;
const ROUNDS: u64 = 4;
const ROUND_S: f64 = 5.0;

pub fn waits() -> Result<()> {
    let contenders = Contenders::start(&QUEUEING)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut waits = vec![Vec::new(); contenders.proxies.len()];
    for seed in 0..ROUNDS {
        for (proxy, own) in contenders.proxies.iter().zip(&mut waits) {
            own.extend(runtime.block_on(round(proxy.address, seed))?);
        }
    }
    println!();
    let ideal = (0..ROUNDS).flat_map(ideal_waits).collect();
    for (name, own) in contenders.proxies.iter().map(|proxy| proxy.name).zip(waits).chain([("ideal", ideal)]) {
        let at = |percent| percentile(own.iter().copied(), percent);
        println!("{name:10} waits p50 {:.1} ms, p99 {:.1} ms, over {} requests", at(50.0), at(99.0), own.len());
    }
    Ok(())
}

struct Arrival {
    /// Seconds from the start of the round.
    offset: f64,
    service_ms: u64,
}

/// The seed gives each proxy the same arrivals.
fn arrivals(seed: u64) -> Vec<Arrival> {
    let mean_s = (USUAL_MS as f64 * (1.0 - SLOW_SHARE) + SLOW_MS as f64 * SLOW_SHARE) / 1e3;
    let mean_gap = mean_s / (BUSY * f64::from(QUEUEING.instances));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut arrivals = Vec::new();
    let mut offset = 0.0;
    while offset < ROUND_S {
        offset -= (1.0 - random.f64()).ln() * mean_gap;
        let service_ms = if random.f64() < SLOW_SHARE { SLOW_MS } else { USUAL_MS };
        arrivals.push(Arrival { offset, service_ms });
    }
    arrivals
}

/// The waits in one queue in order of arrival, where nothing takes any time but the service.
fn ideal_waits(seed: u64) -> Vec<f64> {
    let mut free_at = vec![0.0_f64; QUEUEING.instances as usize];
    let mut waits = Vec::new();
    for arrival in arrivals(seed) {
        free_at.sort_by(f64::total_cmp);
        let arrived = arrival.offset * 1e3;
        let starts = free_at[0].max(arrived);
        free_at[0] = starts + arrival.service_ms as f64;
        waits.push(starts - arrived);
    }
    waits
}

async fn round(address: SocketAddr, seed: u64) -> Result<Vec<f64>> {
    let mut requests = tokio::task::JoinSet::new();
    let began = Instant::now();
    for arrival in arrivals(seed) {
        tokio::time::sleep_until(began + Duration::from_secs_f64(arrival.offset)).await;
        requests.spawn(wait_of_request(address, arrival.service_ms));
    }
    requests.join_all().await.into_iter().collect()
}

/// A wait is a latency less its service time.
async fn wait_of_request(address: SocketAddr, service_ms: u64) -> Result<f64> {
    let sent = Instant::now();
    let mut stream = tokio::net::TcpStream::connect(address).await?;
    let request = format!("GET /work/{service_ms} HTTP/1.1\r\nhost: app.localhost\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    ensure!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    Ok(sent.elapsed().as_secs_f64() * 1e3 - service_ms as f64)
}
