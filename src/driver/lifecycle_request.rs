//! Start, warmup and stop requests, each on a connection of its own. The engine sets their time limits.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderMap, Method, StatusCode};
use tokio::time::{Instant, sleep};

use crate::config::duration::show;
use crate::engine::Report;
use crate::telemetry::{InstanceLog, Kind};
use crate::upstream::{Connection, Exchange, ExchangeError, RequestBody};
use idlewake_http1::RequestHead;

const RECONNECT_INTERVAL: Duration = Duration::from_millis(2);
/// A worker's start request may rightly never be answered.
const UNLIMITED: Duration = Duration::from_secs(3650 * 86_400);

/// Returns the status, if the app answered.
pub(super) async fn send(address: SocketAddr, authority: &str, path: &PathAndQuery, log: &InstanceLog) -> Option<u16> {
    let began = Instant::now();
    log.event(Kind::LifecycleRequest, &format!("sending GET {path}"));
    let headers = |head: &mut RequestHead<'_>| {
        // Django answers 400 to a host that it does not know.
        head.header("host", authority.as_bytes());
        head.header("x-forwarded-proto", b"http");
        head.header("user-agent", b"idlewake");
        head.header("connection", b"close");
    };
    let result =
        complete(Exchange::new(connect(address).await, &Method::GET, path.as_str(), headers, RequestBody::Absent))
            .await;
    let outcome = result.as_ref().map_or_else(ExchangeError::to_string, |status| status.as_str().to_owned());
    log.event(Kind::LifecycleRequest, &format!("GET {path}: {outcome} after {}", show(began.elapsed())));
    result.ok().map(|status| status.as_u16())
}

async fn complete(mut exchange: Exchange) -> Result<StatusCode, ExchangeError> {
    let (mut headers, deadline) = (HeaderMap::new(), Instant::now() + UNLIMITED);
    let status = poll_fn(|cx| exchange.poll_head(cx, &mut headers, deadline)).await?;
    // A handler may send its head first and do its work after.
    while poll_fn(|cx| exchange.poll_body(cx, UNLIMITED)).await?.is_some() {}
    Ok(status)
}

pub(super) async fn probe(address: SocketAddr) -> Report {
    // The pause keeps an app that accepts and at once resets from spinning us.
    sleep(RECONNECT_INTERVAL).await;
    connect(address).await;
    Report::Listening
}

/// Some servers close their first listener and open another.
async fn connect(address: SocketAddr) -> Box<Connection> {
    loop {
        match Connection::open(address, 0).await {
            Ok(connection) => return connection,
            Err(_) => sleep(RECONNECT_INTERVAL).await,
        }
    }
}
