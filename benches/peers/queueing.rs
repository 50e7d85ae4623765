//! How long requests wait in front of eight instances that each serve one at a time.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use crate::common::percentile;
use crate::lineup::Lineup;
use crate::scenarios::QUEUEING;

const USUAL_MS: u64 = 5;
const SLOW_MS: u64 = 20 * USUAL_MS;
const SLOW_SHARE: f64 = 0.05;
const BUSY: f64 = 0.8;
const ROUNDS: u64 = 4;
const ROUND_S: f64 = 5.0;

pub fn waits() -> Result<()> {
    let (lineup, runtime) =
        (Lineup::start(&QUEUEING)?, tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let mut waits = vec![Vec::new(); lineup.proxies.len()];
    for seed in 0..ROUNDS {
        for (proxy, own) in lineup.proxies.iter().zip(&mut waits) {
            own.extend(runtime.block_on(round(proxy.address, seed))?);
        }
    }
    println!();
    let ideal = (0..ROUNDS).flat_map(ideal_waits).collect();
    for (name, own) in lineup.proxies.iter().map(|proxy| proxy.name).zip(waits).chain([("ideal", ideal)]) {
        let at = |percent| percentile(own.iter().copied(), percent);
        println!("{name:10} waits p50 {:.1} ms, p99 {:.1} ms, over {} requests", at(50.0), at(99.0), own.len());
    }
    Ok(())
}

/// When each request arrives, in seconds, and its service time in milliseconds. The same for each proxy.
fn arrivals(seed: u64) -> impl Iterator<Item = (f64, u64)> {
    let mean_s = (USUAL_MS as f64 * (1.0 - SLOW_SHARE) + SLOW_MS as f64 * SLOW_SHARE) / 1e3;
    let (mut random, mut offset) = (fastrand::Rng::with_seed(seed), 0.0);
    std::iter::from_fn(move || {
        (offset < ROUND_S).then(|| {
            offset -= (1.0 - random.f64()).ln() * mean_s / (BUSY * f64::from(QUEUEING.instances));
            (offset, if random.f64() < SLOW_SHARE { SLOW_MS } else { USUAL_MS })
        })
    })
}

/// Computed for one queue in order of arrival, with nothing taking any time but the service.
fn ideal_waits(seed: u64) -> impl Iterator<Item = f64> {
    let mut free_at = vec![0.0_f64; QUEUEING.instances as usize];
    arrivals(seed).map(move |(offset, millis)| {
        free_at.sort_by(f64::total_cmp);
        let (arrived, starts) = (offset * 1e3, free_at[0].max(offset * 1e3));
        free_at[0] = starts + millis as f64;
        starts - arrived
    })
}

/// A wait is a latency less its service time.
async fn round(address: SocketAddr, seed: u64) -> Result<Vec<f64>> {
    let (mut requests, began) = (tokio::task::JoinSet::new(), Instant::now());
    for (offset, millis) in arrivals(seed) {
        tokio::time::sleep_until(began + Duration::from_secs_f64(offset)).await;
        requests.spawn(async move {
            let (sent, mut stream, mut reply) =
                (Instant::now(), tokio::net::TcpStream::connect(address).await?, String::new());
            stream
                .write_all(
                    format!("GET /work/{millis} HTTP/1.1\r\nhost: app.localhost\r\nconnection: close\r\n\r\n")
                        .as_bytes(),
                )
                .await?;
            stream.read_to_string(&mut reply).await?;
            ensure!(reply.starts_with("HTTP/1.1 200"), "{reply}");
            Ok(sent.elapsed().as_secs_f64() * 1e3 - millis as f64)
        });
    }
    requests.join_all().await.into_iter().collect()
}
