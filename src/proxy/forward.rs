//! Getting a request to an instance: a slot, a connection, and the rules for trying again.

use std::fmt;
use std::future::poll_fn;
use std::io;
use std::time::Duration;

use http::request::Parts;
use http::{Method, Response, StatusCode, Version};
use hyper::body::Body;
use idlewake_http1::Fields;
use tokio::time::Instant;

use super::access::{Served, Start};
use super::destination::Destination;
use super::handler::Inbound;
use super::headers::ForApp;
use super::response::{self, ProxyError, ResponseBody, compress};
use super::tunnel::Handshake;
use super::{buffering, cookies};
use crate::config::{Audience, Protocol};
use crate::driver::{Attempt, Entrance, Lease, Place, Pool};
use crate::engine::{Arrival, Outcome};
use crate::routing::Client;
use crate::telemetry::Kind;
use crate::upstream::{Connection, Delivery, ExchangeError, HeadLimits, MACHINE_SILENCE, RequestBody};

/// A dying process closes its sockets one by one. The pause keeps the one retry off its listener.
const RESEND_PAUSE: Duration = Duration::from_millis(10);
/// A start that is over this soon is better waited for than announced.
pub(super) const WAITING_PAGE_DELAY: Duration = Duration::from_secs(1);

/// What a request brings beside its head.
pub(super) struct Cargo {
    pub upload: RequestBody,
    pub handshake: Option<Box<Handshake>>,
    /// It is sent again only once, even if it follows its traffic to another version.
    pub was_resent: bool,
}

/// When no slot is given, the cargo is left whole.
pub(super) async fn forward(
    inbound: &Inbound<'_>,
    head: &mut Parts,
    Destination { route, seat, names_version }: Destination<'_>,
    cargo: &mut Cargo,
) -> Result<Response<ResponseBody>, ProxyError> {
    let (serving, pool) = (inbound.activity.serve(), &route.pool);
    let (service, worker) = (&pool.service, &inbound.peer.worker);
    let streams = cargo.upload.is_streaming();
    let has_body = !cargo.upload.is_end_stream();
    let logins = &inbound.peer.logins;
    if inbound.survey.logs_in_the_connection {
        logins.borrow_mut().begin(pool);
    }
    let client = logins.borrow().client_at(pool);
    let affinity =
        service.traffic.session_affinity.then(|| cookies::INSTANCE.value_in(&head.headers)?.parse().ok()).flatten();
    let arrival = Arrival {
        seat,
        sticky: logins.borrow().instance_at(pool).or(affinity),
        names_version,
        is_low_priority: service.traffic.low_priority_paths.iter().any(|pattern| pattern.matches(head.uri.path())),
        returning_since: None,
        worker: worker.index,
    };
    let may_compress = service.traffic.compress && compress::is_accepted(head);
    let looks_at_headers = head.version == Version::HTTP_2 || service.traffic.compress || cargo.handshake.is_some();
    let is_safe = head.method.is_idempotent() || head.method == Method::CONNECT;
    let mut attempt = Attempt { arrival, repeatable: is_safe && !streams && !cargo.was_resent, client };
    let (mut lease, exchange, status) = loop {
        // The slow paths are boxed to keep this future small.
        let entrance = pool.enter(attempt, &Described { head, inbound })?;
        let mut lease = match entrance {
            Entrance::Now(lease) => lease,
            Entrance::Later(place) => Box::pin(wait(place, inbound, head, pool, &mut cargo.upload)).await?,
        };
        let start =
            lease.awaited_start().map_or(Start::Warm, |phases| if phases.thawed { Start::Thaw } else { Start::Cold });
        inbound.served.set(Some(Served { instance: lease.instance, wait: lease.wait(), start }));
        attempt.arrival.returning_since = Some(lease.arrived);
        let limits = HeadLimits {
            deadline: lease.granted + service.limits.request_timeout,
            upload_silence: inbound.site.limits.stall_timeout,
        };
        let kept = lease.connection.take().and_then(|connection| connection.take_over(worker.index).ok());
        let is_reused = kept.is_some();
        let connection = match kept {
            Some(connection) => connection,
            None => match Box::pin(connect(&mut lease, pool, worker.index, limits.deadline)).await? {
                Some(connection) => connection,
                None => continue,
            },
        };

        let upload = std::mem::take(&mut cargo.upload);
        let mut exchange =
            connection.send(&ForApp { inbound, head, route, handshake: cargo.handshake.as_deref() }, upload);
        let response_head = poll_fn(|cx| match looks_at_headers {
            // The request's header map is reused for the response.
            true => exchange.poll_head(cx, Fields::Map(&mut head.headers), limits),
            false => exchange.poll_head(cx, Fields::Lines(&mut inbound.peer.passed_fields.borrow_mut()), limits),
        });
        let error = match response_head.await {
            Ok(status) => break (lease, exchange, status),
            Err(error) => error,
        };
        if matches!(error, ExchangeError::Closed(_)) && lease.granted.elapsed() >= MACHINE_SILENCE / 2 {
            lease.doubt_machine();
        }
        cargo.upload = match (error, exchange.into_upload()) {
            (ExchangeError::Closed(Delivery::NeverWritten), Some(upload)) => {
                lease.finish(if is_reused { Outcome::Abandoned } else { Outcome::Unreachable }, None);
                upload
            }
            (ExchangeError::Closed(Delivery::Written), Some(upload)) if attempt.repeatable => {
                drop(lease);
                (attempt, cargo.was_resent) = (Attempt { arrival, repeatable: false, client }, true);
                Box::pin(tokio::time::sleep(RESEND_PAUSE)).await;
                upload
            }
            _ => {
                lease.finish(
                    if matches!(error, ExchangeError::TimedOut) { Outcome::TimedOut } else { Outcome::Abandoned },
                    None,
                );
                if matches!(error, ExchangeError::Closed(_) | ExchangeError::Protocol(_) | ExchangeError::TimedOut) {
                    pool.note(Kind::RequestFailed, &format!("{}: {error}", Described { head, inbound }));
                }
                return Err(error.into());
            }
        };
    };

    logins.borrow_mut().note_instance(pool, lease.instance);
    lease.may_share_connection =
        service.traffic.protocol == Protocol::H2c || !may_leave_stray_bytes(&head.method, has_body, status);
    let mut response = Response::new(ResponseBody::EMPTY);
    *response.status_mut() = status;
    if looks_at_headers {
        *response.headers_mut() = std::mem::take(&mut head.headers);
    }
    annotate(&mut response, &mut lease, inbound, pool, affinity);
    let silence_limit = service.limits.stream_idle_timeout;
    let outcome = if status.is_server_error() { Outcome::ServerError } else { Outcome::Answered };
    match cargo.handshake.take() {
        Some(handshake) if status == StatusCode::SWITCHING_PROTOCOLS => {
            return handshake.complete(inbound, response, exchange, lease, silence_limit);
        }
        // To this client, success would mean that its tunnel is open.
        Some(_) if head.method == Method::CONNECT && status.is_success() => return Err(ProxyError::AppProtocol),
        _ => *response.body_mut() = ResponseBody::from_app(exchange, lease, outcome, serving, silence_limit),
    }
    if service.traffic.compress {
        compress::apply(&mut response, may_compress);
    }
    Ok(response)
}

/// A careless app sends a body after its answer to HEAD, and reads no request body that it has no use for.
/// Either would become part of the next client's exchange.
fn may_leave_stray_bytes(method: &Method, has_body: bool, status: StatusCode) -> bool {
    let expects_body = !matches!(*method, Method::GET | Method::DELETE | Method::OPTIONS | Method::TRACE);
    method == Method::HEAD || (has_body && !(expects_body && status.is_success()))
}

fn annotate(
    response: &mut Response<ResponseBody>,
    lease: &mut Lease,
    inbound: &Inbound<'_>,
    pool: &Pool,
    sticky: Option<u32>,
) {
    let traffic = &pool.service.traffic;
    if let Some(phases) = lease.response_began()
        && (traffic.server_timing == Audience::Always
            || (traffic.server_timing, inbound.origin.client) == (Audience::Local, Client::Local))
        && let Ok(value) = phases.server_timing().try_into()
    {
        response.headers_mut().append("server-timing", value);
    }
    if traffic.session_affinity && sticky != Some(lease.instance) {
        cookies::INSTANCE.set(response.headers_mut(), lease.instance, inbound.origin.scheme);
    }
}

async fn wait(
    place: Place<'_>,
    inbound: &Inbound<'_>,
    head: &Parts,
    pool: &Pool,
    body: &mut RequestBody,
) -> Result<Lease, ProxyError> {
    let page = pool.service.traffic.waiting_page.as_ref().filter(|_| response::is_navigation(head));
    let still_starting = async {
        tokio::time::sleep(WAITING_PAGE_DELAY).await;
        page.filter(|_| pool.is_starting())
    };
    tokio::select! {
        biased;
        lease = place.wait() => Ok(lease?),
        error = buffering::while_waiting(inbound, head, body) => Err(error),
        Some(page) = still_starting, if page.is_some() => Err(ProxyError::Starting(page.clone())),
    }
}

/// `None` if the instance is not there, so that the request goes back to the queue.
async fn connect(
    lease: &mut Lease,
    pool: &Pool,
    worker: usize,
    deadline: Instant,
) -> Result<Option<Connection>, ProxyError> {
    let Some(address) = lease.address.take() else { return Ok(None) };
    match tokio::time::timeout_at(deadline, Connection::open(&address, pool.service.traffic.protocol, worker)).await {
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
        Ok(Err(error))
            if matches!(
                error.kind(),
                io::ErrorKind::TimedOut | io::ErrorKind::HostUnreachable | io::ErrorKind::NetworkUnreachable
            ) && lease.doubt_machine() =>
        {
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
    inbound: &'a Inbound<'a>,
}

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.200} from {}", self.head.method, self.head.uri.path(), self.inbound.origin.address)?;
        match self.head.headers.get(http::header::USER_AGENT) {
            Some(agent) => write!(f, " ({:.100})", String::from_utf8_lossy(agent.as_bytes())),
            None => Ok(()),
        }
    }
}
