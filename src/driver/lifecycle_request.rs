//! Our own requests to an app, each on a connection of its own. The caller limits their time.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderMap, Method, StatusCode};
use tokio::time::{Instant, sleep};

use super::{Pool, PublicAddress};
use crate::config::duration::show;
use crate::telemetry::{InstanceLog, Kind};
use crate::upstream::{Address, Connection, ExchangeError, HeadLimits, HeaderSink, Outgoing, RequestBody};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(2);
/// A worker's start request may rightly never be answered.
const UNLIMITED: Duration = Duration::from_secs(3650 * 86_400);

/// A start, warmup or stop request. Returns the status, if the app answered.
pub(super) async fn send(address: &Address, pool: &Pool, path: &PathAndQuery, log: &InstanceLog) -> Option<u16> {
    let began = Instant::now();
    log.event(Kind::LifecycleRequest, &format!("sending GET {path}"));
    // Some servers close their first listener and open another.
    let connection = loop {
        match Connection::open(address, pool.service.traffic.protocol, 0).await {
            Ok(connection) => break connection,
            Err(_) => sleep(RECONNECT_INTERVAL).await,
        }
    };
    let result = Get::new(pool, None, path, &[]).send(connection).await;
    let outcome = result.as_ref().map_or_else(ExchangeError::to_string, |status| status.as_str().to_owned());
    log.event(Kind::LifecycleRequest, &format!("GET {path}: {outcome} after {}", show(began.elapsed())));
    result.ok().map(|status| status.as_u16())
}

/// With the service's public host and scheme: Django answers 400 or 301 to others.
pub(super) struct Get<'a> {
    address: Arc<PublicAddress>,
    host: Option<&'a str>,
    path: &'a PathAndQuery,
    headers: &'a [(&'a str, &'a str)],
}

impl Outgoing for Get<'_> {
    fn method(&self) -> &Method {
        &Method::GET
    }

    fn target(&self) -> &str {
        self.path.as_str()
    }

    fn authority(&self) -> &[u8] {
        self.host.unwrap_or(&self.address.authority).as_bytes()
    }

    fn write_headers(&self, out: &mut impl HeaderSink) {
        out.header("x-forwarded-proto", &[self.address.scheme.as_bytes()]);
        out.header("user-agent", &[b"idlewake"]);
        self.headers.iter().for_each(|(name, value)| out.header(name, &[value.as_bytes()]));
    }
}

impl<'a> Get<'a> {
    pub fn new(pool: &Pool, host: Option<&'a str>, path: &'a PathAndQuery, headers: &'a [(&'a str, &'a str)]) -> Self {
        Self { address: pool.address(), host, path, headers }
    }

    pub async fn send(&self, connection: Connection) -> Result<StatusCode, ExchangeError> {
        let mut exchange = connection.send(self, RequestBody::Absent);
        let (mut headers, limits) =
            (HeaderMap::new(), HeadLimits { deadline: Instant::now() + UNLIMITED, upload_silence: UNLIMITED });
        let status = poll_fn(|cx| exchange.poll_head(cx, idlewake_http1::Fields::Map(&mut headers), limits)).await?;
        // A handler may send its head first and do its work after.
        while poll_fn(|cx| exchange.poll_body(cx, UNLIMITED)).await?.is_some() {}
        Ok(status)
    }
}
