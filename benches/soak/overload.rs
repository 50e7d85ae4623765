//! Ten times what a service can take, with every limit at its default.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use crate::common::percentile;
use crate::harness::Proxy;

/// Two instances of one slot, at 20 ms.
const CAPACITY: u32 = 100;
const SECONDS: u32 = 30;

pub fn ten_times_capacity() {
    idlewake::sys::process::set_descriptor_limit(None).unwrap();
    let proxy = Proxy::app("", "automatic_scaling: {max_instances: 2, max_concurrent_requests: 1}");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (served, refused): (Vec<_>, Vec<_>) =
        runtime.block_on(flood(proxy.address)).into_iter().partition(|answer| answer.is_served);
    let in_time = served.iter().filter(|answer| answer.ended <= f64::from(SECONDS)).count() as f64;
    let refusals = |percent| percentile(refused.iter().map(|answer| answer.latency * 1e3), percent);
    println!(
        "at {} requests a second: {:.1} served a second, of a nominal {CAPACITY}; {} refused, after {:.1} ms at p50 and {:.1} at p99",
        CAPACITY * 10,
        in_time / f64::from(SECONDS),
        refused.len(),
        refusals(50.0),
        refusals(99.0)
    );
}

struct Answer {
    is_served: bool,
    /// Seconds from the start of the flood.
    ended: f64,
    /// Seconds from the request.
    latency: f64,
}

async fn flood(address: SocketAddr) -> Vec<Answer> {
    let began = Instant::now();
    let mut requests = tokio::task::JoinSet::new();
    for index in 0..CAPACITY * 10 * SECONDS {
        tokio::time::sleep_until(began + Duration::from_secs(1) * index / (CAPACITY * 10)).await;
        requests.spawn(async move {
            let sent = Instant::now();
            let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
            let mut reply = String::new();
            stream.write_all(b"GET /?sleep=20 HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").await.unwrap();
            stream.read_to_string(&mut reply).await.unwrap();
            assert!(reply.starts_with("HTTP/1.1 200") || reply.starts_with("HTTP/1.1 503"), "{reply}");
            Answer {
                is_served: reply.starts_with("HTTP/1.1 200"),
                ended: began.elapsed().as_secs_f64(),
                latency: sent.elapsed().as_secs_f64(),
            }
        });
    }
    requests.join_all().await
}
