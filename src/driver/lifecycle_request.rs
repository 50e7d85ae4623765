//! Our own requests to an app, each on a connection of its own. The caller limits their time.

use std::future::poll_fn;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderMap, Method, StatusCode};
use idlewake_http1::RequestHead;
use tokio::time::{Instant, sleep};

use crate::config::duration::show;
use crate::telemetry::{InstanceLog, Kind};
use crate::upstream::{Address, Connection, Exchange, ExchangeError, RequestBody};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(2);
/// A worker's start request may rightly never be answered.
const UNLIMITED: Duration = Duration::from_secs(3650 * 86_400);

/// A start, warmup or stop request. Returns the status, if the app answered.
pub(super) async fn send(address: &Address, authority: &str, path: &PathAndQuery, log: &InstanceLog) -> Option<u16> {
    let began = Instant::now();
    log.event(Kind::LifecycleRequest, &format!("sending GET {path}"));
    // Some servers close their first listener and open another.
    let connection = loop {
        match Connection::open(address, 0).await {
            Ok(connection) => break connection,
            Err(_) => sleep(RECONNECT_INTERVAL).await,
        }
    };
    let result = get(connection, authority, path).await;
    let outcome = result.as_ref().map_or_else(ExchangeError::to_string, |status| status.as_str().to_owned());
    log.event(Kind::LifecycleRequest, &format!("GET {path}: {outcome} after {}", show(began.elapsed())));
    result.ok().map(|status| status.as_u16())
}

pub(super) async fn get(
    connection: Box<Connection>,
    authority: &str,
    path: &PathAndQuery,
) -> Result<StatusCode, ExchangeError> {
    let headers = |head: &mut RequestHead<'_>| {
        // Django answers 400 to a host that it does not know.
        head.header("host", authority.as_bytes());
        head.header("x-forwarded-proto", b"http");
        head.header("user-agent", b"idlewake");
        head.header("connection", b"close");
    };
    let mut exchange = Exchange::new(connection, &Method::GET, path.as_str(), headers, RequestBody::Absent);
    let (mut headers, deadline) = (HeaderMap::new(), Instant::now() + UNLIMITED);
    let status = poll_fn(|cx| exchange.poll_head(cx, &mut headers, deadline)).await?;
    // A handler may send its head first and do its work after.
    while poll_fn(|cx| exchange.poll_body(cx, UNLIMITED)).await?.is_some() {}
    Ok(status)
}
