//! Getting a request to an instance: a slot, a connection, and the rules for trying again.

use std::fmt;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use http::request::Parts;
use tokio::time::Instant;

use super::body::ResponseBody;
use super::connection::Peer;
use super::error::ProxyError;
use super::headers;
use crate::config::Audience;
use crate::driver::{Attempt, Entrance, Lease, Place, Pool};
use crate::engine::{Arrival, Outcome};
use crate::routing::Client;
use crate::telemetry::Kind;
use crate::upstream::{Connection, Delivery, Exchange, ExchangeError, RequestBody};

/// A dying process closes its sockets one by one. The pause keeps the one retry off its listener.
const RESEND_PAUSE: Duration = Duration::from_millis(10);

pub(super) async fn forward(
    peer: &Peer<'_>,
    pool: &Arc<Pool>,
    seat: Option<u32>,
    client: Client,
    mut head: Parts,
    mut body: RequestBody,
) -> Result<Response<ResponseBody>, ProxyError> {
    let serving = peer.activity.serve();
    let limits = &pool.service.limits;
    let streams = matches!(body, RequestBody::Streaming(_));
    let arrival = Arrival { seat, returning_since: None, worker: peer.worker.index };
    let mut attempt = Attempt { arrival, repeatable: head.method.is_idempotent() && !streams };
    loop {
        // The slow paths are boxed to keep this future, which every connection holds, small.
        let entrance = pool.enter(attempt, &Described { head: &head, peer })?;
        let mut lease = match entrance {
            Entrance::Now(lease) => lease,
            Entrance::Later(place) => Box::pin(wait(place, peer, streams)).await?,
        };
        attempt.arrival.returning_since = Some(lease.arrived);
        let deadline = lease.granted + limits.request_timeout;
        let kept = lease.connection.take().and_then(|connection| connection.take_over(arrival.worker).ok());
        let is_reused = kept.is_some();
        let connection = match kept {
            Some(connection) => connection,
            None => match Box::pin(connect(&mut lease, arrival.worker, deadline)).await? {
                Some(connection) => connection,
                None => continue,
            },
        };

        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let mut exchange = Exchange::new(
            connection,
            &head.method,
            target,
            |out| headers::write_for_app(out, &head, peer, &pool.authority),
            body,
        );
        // The request's header map is reused for the response.
        let error = match poll_fn(|cx| exchange.poll_head(cx, &mut head.headers, deadline)).await {
            Ok(status) => {
                if let Some(phases) = lease.response_began()
                    && (pool.service.server_timing == Audience::Always
                        || (pool.service.server_timing, client) == (Audience::Local, Client::Local))
                    && let Ok(value) = phases.server_timing().try_into()
                {
                    head.headers.append("server-timing", value);
                }
                let mut response =
                    Response::new(ResponseBody::from_app(exchange, lease, serving, limits.stream_idle_timeout));
                *response.status_mut() = status;
                *response.headers_mut() = head.headers;
                return Ok(response);
            }
            Err(error) => error,
        };
        body = exchange.into_request_body();
        match error {
            ExchangeError::Closed(Delivery::NeverWritten) => {
                lease.finish(if is_reused { Outcome::Abandoned } else { Outcome::Unreachable }, None)
            }
            ExchangeError::Closed(Delivery::Written) if attempt.repeatable => {
                drop(lease);
                attempt = Attempt { arrival, repeatable: false };
                Box::pin(tokio::time::sleep(RESEND_PAUSE)).await;
            }
            _ => {
                lease.finish(
                    if matches!(error, ExchangeError::TimedOut) { Outcome::TimedOut } else { Outcome::Abandoned },
                    None,
                );
                if !matches!(error, ExchangeError::ClientAborted | ExchangeError::ClientStalled) {
                    pool.note(Kind::RequestFailed, &format!("{}: {error}", Described { head: &head, peer }));
                }
                return Err(error.into());
            }
        }
    }
}

async fn wait(place: Place<'_>, peer: &Peer<'_>, body_is_unread: bool) -> Result<Lease, ProxyError> {
    tokio::select! {
        biased;
        lease = place.wait() => Ok(lease?),
        () = peer.hangs_up(), if body_is_unread => Err(ProxyError::ClientAborted),
    }
}

/// `None` if the instance is not there, so that the request goes back to the queue.
async fn connect(lease: &mut Lease, worker: usize, deadline: Instant) -> Result<Option<Box<Connection>>, ProxyError> {
    let Some(address) = lease.address.take() else { return Ok(None) };
    match tokio::time::timeout_at(deadline, Connection::open(&address, worker)).await {
        Ok(Ok(connection)) => Ok(Some(connection)),
        Ok(Err(error))
            if matches!(
                error.kind(),
                io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset | io::ErrorKind::NotFound
            ) =>
        {
            lease.finish(Outcome::Unreachable, None);
            Ok(None)
        }
        // Out of descriptors or ports: our trouble, and not the instance's.
        Ok(Err(_)) => Err(ProxyError::Exhausted),
        Err(_) => {
            lease.finish(Outcome::TimedOut, None);
            Err(ProxyError::AppTimeout)
        }
    }
}

/// A request as the log names it. The query is left out, as it may hold secrets.
struct Described<'a> {
    head: &'a Parts,
    peer: &'a Peer<'a>,
}

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.200} from {}", self.head.method, self.head.uri.path(), self.peer.address)?;
        match self.head.headers.get(http::header::USER_AGENT) {
            Some(agent) => write!(f, " ({:.100})", String::from_utf8_lossy(agent.as_bytes())),
            None => Ok(()),
        }
    }
}
