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
    for (proxy, own) in lineup.proxies.iter().zip(waits) {
        let at = |percent| percentile(own.iter().copied(), percent);
        println!("{:10} waits p50 {:.1} ms, p99 {:.1} ms, over {} requests", proxy.name, at(50.0), at(99.0), own.len());
    }
    Ok(())
}

/// The same arrivals and service times for each proxy. A wait is a latency less its service time.
async fn round(address: SocketAddr, seed: u64) -> Result<Vec<f64>> {
    let mean_s = (USUAL_MS as f64 * (1.0 - SLOW_SHARE) + SLOW_MS as f64 * SLOW_SHARE) / 1e3;
    let (mut random, mut requests, began, mut offset) =
        (fastrand::Rng::with_seed(seed), tokio::task::JoinSet::new(), Instant::now(), 0.0);
    while offset < ROUND_S {
        offset -= (1.0 - random.f64()).ln() * mean_s / (BUSY * f64::from(QUEUEING.instances));
        let millis = if random.f64() < SLOW_SHARE { SLOW_MS } else { USUAL_MS };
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
