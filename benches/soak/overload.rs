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
        runtime.block_on(flood(proxy.address)).into_iter().partition(|(is_served, ..)| *is_served);
    let in_time = served.iter().filter(|(_, ended, _)| *ended <= f64::from(SECONDS)).count() as f64;
    let refusals = |percent| percentile(refused.iter().map(|(.., latency)| latency * 1e3), percent);
    println!(
        "at {} requests a second: {:.1} served a second, of a nominal {CAPACITY}; {} refused, after {:.1} ms at p50 and {:.1} at p99",
        CAPACITY * 10,
        in_time / f64::from(SECONDS),
        refused.len(),
        refusals(50.0),
        refusals(99.0)
    );
}

/// For each request: whether it was served, when it ended, and its latency, in seconds.
async fn flood(address: SocketAddr) -> Vec<(bool, f64, f64)> {
    let (began, mut requests) = (Instant::now(), tokio::task::JoinSet::new());
    for index in 0..CAPACITY * 10 * SECONDS {
        tokio::time::sleep_until(began + Duration::from_secs(1) * index / (CAPACITY * 10)).await;
        requests.spawn(async move {
            let (sent, mut stream, mut reply) =
                (Instant::now(), tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
            stream.write_all(b"GET /?sleep=20 HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").await.unwrap();
            stream.read_to_string(&mut reply).await.unwrap();
            assert!(reply.starts_with("HTTP/1.1 200") || reply.starts_with("HTTP/1.1 503"), "{reply}");
            (reply.starts_with("HTTP/1.1 200"), began.elapsed().as_secs_f64(), sent.elapsed().as_secs_f64())
        });
    }
    requests.join_all().await
}
