//! One request's way to an instance: the build, a slot, a connection, and the rules for trying again.

use std::future::{pending, poll_fn};
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use hyper::body::Body;
use idlewake_http1::{Fields, PassedFields};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use super::error::DeliveryError;
use super::loading::{LATE_ROUTES_PAUSE, may_be_loading};
use super::request::{Answer, Connected, Deliverable, Destination, Queueable, Terms};
use crate::config::Protocol;
use crate::engine::{Arrival, Refusal, SlotOutcome, Time};
use crate::pool::{Attempt, Entrance, Grant, Proof, QueueGuard, SlotGuard, StreamKind, UpgradeGuard, WayIn};
use crate::telemetry::{Kind, Phases, Reason, RequestEnd, RequestOutcome, Served, Start};
use crate::upstream::tcp::{FirstBytes, Opening, open_unproven};
use crate::upstream::{
    Address, Connection, ExchangeError, HeadLimits, MACHINE_SILENCE, Reached, RequestBody, wait_for_app,
};
use crate::version::{Unavailable, Version};

/// A dying process closes its sockets one by one. This pause keeps the next try off its listener.
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// While a TCP service loads, the pause between two tries is a tenth of the wait so far, up to this.
const LONGEST_LOADING_PAUSE: Duration = Duration::from_millis(250);

/// It holds the request's slot until [`Self::finish`], and knows who served the request however that ends.
pub struct Delivery {
    destination: Destination,
    slot: Option<SlotGuard>,
    served: Option<Served>,
    /// Whether the connection may serve another request, once the response has been read.
    may_keep_connection: bool,
    /// When the request first came to this version's pool, if it has had a slot and was never written.
    returning_since: Option<Time>,
    /// A request that an app may have seen is sent again only once, even if it moves to another version.
    was_resent: bool,
    /// When an instance first failed to take the request.
    first_miss: Option<Instant>,
    /// The instance that a connection turns to, after another has turned out to be loading.
    proven_instance: Option<u32>,
}

/// A slot, with what was asked for to get it.
struct GrantedSlot {
    terms: Terms,
    attempt: Attempt,
    slot: SlotGuard,
    grant: Grant,
}

impl Delivery {
    pub fn to(destination: Destination) -> Self {
        Self {
            destination,
            slot: None,
            served: None,
            may_keep_connection: false,
            returning_since: None,
            was_resent: false,
            first_miss: None,
            proven_instance: None,
        }
    }

    /// The version that has the request now.
    pub fn version(&self) -> &Arc<Version> {
        &self.destination.version
    }

    /// Returns when the response's head has come.
    // The slow paths are boxed, to keep this future small.
    pub async fn run<R: Deliverable>(&mut self, request: &mut R, mut body: RequestBody) -> Result<Answer, R::Error> {
        loop {
            if !self.version().service.serves_http() {
                return Err(DeliveryError::OtherProtocol.into());
            }
            let is_repeatable = request.may_be_repeated();
            let Some(granted) = self.take_slot(request, &mut body, is_repeatable).await? else { continue };
            let GrantedSlot { terms, attempt, slot, grant } = granted;
            match self.try_slot(request, &terms, attempt, slot, grant, &mut body).await? {
                Some(answer) => return Ok(answer),
                None => Box::pin(self.pause_after_miss()).await?,
            }
        }
    }

    /// Returns when an instance of a TCP service has taken the connection.
    pub async fn connect<R: Queueable>(
        &mut self,
        client: &mut R,
        first_bytes: &mut FirstBytes<'_>,
    ) -> Result<Connected, R::Error> {
        let began = Instant::now();
        loop {
            if self.version().service.traffic.protocol != Protocol::Tcp {
                return Err(DeliveryError::OtherProtocol.into());
            }
            let Some(granted) = self.take_slot(client, &mut RequestBody::Absent, false).await? else { continue };
            let GrantedSlot { slot, grant, .. } = granted;
            let WayIn::Connect(address) = grant.way_in else { return Err(DeliveryError::OtherProtocol.into()) };
            self.served = Some(served_by(&slot, grant.awaited_start.as_deref(), grant.is_warming_up));
            self.returning_since = Some(slot.arrived);
            let slot = self.slot.insert(slot);
            let opening = if grant.proof == Proof::Serves {
                address.connect().await.map(Opening::Untested)
            } else {
                open_unproven(&address, first_bytes).await
            };
            match opening {
                Ok(Opening::Proven(app)) => {
                    slot.note_proof(Proof::Serves);
                    return Ok(self.trade_slot_for(app, &address)?);
                }
                Ok(Opening::Untested(app)) => return Ok(self.trade_slot_for(app, &address)?),
                Ok(Opening::Loading) => {
                    self.pause_while_loading(client, began.elapsed()).await?;
                }
                Err(error) => {
                    self.after_failed_connection(error.kind())?;
                    self.pause_after_miss().await?;
                }
            }
        }
    }

    /// Waits for the build and for a slot. Returns `None` if the request has moved to another version instead.
    async fn take_slot<R: Queueable>(
        &mut self,
        request: &mut R,
        body: &mut RequestBody,
        is_repeatable: bool,
    ) -> Result<Option<GrantedSlot>, R::Error> {
        let version = &self.destination.version;
        if !version.build.has_program() {
            Box::pin(self.await_build(request, body)).await?;
        }
        let terms = request.terms(version);
        let attempt = self.attempt(&terms, is_repeatable && !body.is_streaming());
        let entered = match Entrance::ask(&version.pool, attempt, request, self.slot.take()) {
            Ok(Entrance::Now(slot, grant)) => Ok((slot, grant)),
            Ok(Entrance::Later(queue)) => Box::pin(await_slot(queue, request, version, body)).await?,
            Err(refusal) => Err(refusal),
        };
        match entered {
            Ok((slot, grant)) => Ok(Some(GrantedSlot { terms, attempt, slot, grant })),
            Err(Refusal::Moved) => {
                self.destination = request.route_again(version)?.ok_or(DeliveryError::Refused(Refusal::Moved))?;
                self.returning_since = None;
                self.proven_instance = None;
                Ok(None)
            }
            Err(refusal) => Err(DeliveryError::Refused(refusal).into()),
        }
    }

    /// The slot is held until the next is asked for, so that a loading instance does not pass for idle.
    async fn pause_while_loading<R: Queueable>(&mut self, client: &mut R, waited: Duration) -> Result<(), R::Error> {
        self.served = None;
        let mut no_body = RequestBody::Absent;
        tokio::select! {
            () = sleep((waited / 10).clamp(RETRY_PAUSE, LONGEST_LOADING_PAUSE)) => {}
            error = client.while_waiting(self.version(), &mut no_body) => return Err(error),
        }
        self.proven_instance = self.version().pool.proven_instance();
        Ok(())
    }

    /// A connection's latency is the time until it was made, however long it lasts.
    fn trade_slot_for(&mut self, app: TcpStream, address: &Address) -> Result<Connected, DeliveryError> {
        address.prepare_for_session(&app);
        let instance_leaves = Box::pin(self.instance_leaves());
        let keeps_awake = self.upgrade()?;
        if let Some(served) = &mut self.served {
            served.released_early = Some(Instant::now());
        }
        Ok(Connected { app, instance_leaves, keeps_awake })
    }

    /// A version that was closed meanwhile is let through, since its pool will say that the request has moved.
    pub async fn await_build<R: Queueable>(&self, request: &R, body: &mut RequestBody) -> Result<(), R::Error> {
        let version = self.version();
        let _place = version.build.take_place().ok_or(DeliveryError::Refused(Refusal::QueueFull))?;
        let limit = async {
            match request.build_limit(version) {
                Some(limit) => sleep(limit).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            built = version.build.wait() => match built {
                Ok(_) | Err(Unavailable::Closed) => Ok(()),
                Err(cause) => Err(DeliveryError::Unavailable(cause).into()),
            },
            error = request.while_waiting(version, body) => Err(error),
            () = limit => Err(DeliveryError::Building.into()),
        }
    }

    /// Where the instance that has the request listens.
    pub fn instance_address(&self) -> Option<Address> {
        self.slot.as_ref()?.address()
    }

    /// Ends when the instance that has the request is told to leave.
    pub fn instance_leaves(&self) -> impl Future<Output = ()> + use<> {
        let mut staying = self.slot.as_ref().and_then(SlotGuard::watch_instance);
        async move {
            if let Some(staying) = &mut staying {
                let _ = staying.changed().await;
            }
        }
    }

    /// Whether the request is one of the few that `status` may name.
    pub fn wants_note(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.wants_note)
    }

    pub fn note_request(&self, path: &str, user_agent: &str) {
        if let Some(slot) = &self.slot {
            slot.note_request(path, user_agent);
        }
    }

    /// Lets `status` name the stream for as long as it is open.
    pub fn note_stream(&mut self, kind: StreamKind, path: &str) {
        if let Some(slot) = &mut self.slot {
            slot.note_stream(kind, path);
        }
    }

    /// Trades the slot for an upgraded connection, after a 101.
    pub fn upgrade(&mut self) -> Result<UpgradeGuard, Refusal> {
        self.slot.take().ok_or(Refusal::Stopped)?.upgrade()
    }

    /// Makes the request's outcome, and gives the slot back with it. `connection` is one whose response ended cleanly.
    pub fn finish(
        &mut self,
        status: Option<StatusCode>,
        end: RequestEnd,
        mut connection: Option<Connection>,
    ) -> RequestOutcome {
        if !self.may_keep_connection {
            connection = None;
        }
        let outcome = RequestOutcome { status, served: self.served, end, ended_at: Instant::now() };
        if let Some(slot) = self.slot.take() {
            slot.release(for_scaler(&outcome), connection);
        }
        outcome
    }

    /// Gives the slot back once the app's part is over, although the client's is not.
    pub fn release_early(&mut self, status: Option<StatusCode>, end: RequestEnd, connection: Option<Connection>) {
        let outcome = self.finish(status, end, connection);
        if let Some(served) = &mut self.served {
            served.released_early = Some(outcome.ended_at);
        }
    }

    fn attempt(&self, terms: &Terms, is_repeatable: bool) -> Attempt {
        let arrival = Arrival {
            number: self.destination.instance_number,
            sticky: terms.preferred_instance.or(self.proven_instance),
            names_version: self.destination.names_version,
            is_low_priority: terms.is_low_priority,
            is_passive: terms.is_passive,
            returning_since: self.returning_since,
            worker: terms.worker,
        };
        Attempt { arrival, is_repeatable: is_repeatable && !self.was_resent, client: terms.client }
    }

    /// Returns `None` if the request is to go back to the queue, with its `body` whole.
    async fn try_slot<R: Deliverable>(
        &mut self,
        request: &mut R,
        terms: &Terms,
        attempt: Attempt,
        slot: SlotGuard,
        grant: Grant,
        body: &mut RequestBody,
    ) -> Result<Option<Answer>, DeliveryError> {
        let Grant { way_in, mut awaited_start, is_first, is_warming_up, proof } = grant;
        let is_harmless_twice = request.may_be_repeated() && !body.is_streaming();
        if proof != Proof::Serves && !is_harmless_twice {
            // This request has one chance, which it must not spend on an app that is still loading.
            self.returning_since = Some(slot.arrived);
            self.slot.insert(slot).ask_for(Proof::Serves, false);
            return Ok(None);
        }
        let version = &self.destination.version;
        let protocol = version.service.traffic.protocol;
        self.served = Some(served_by(&slot, awaited_start.as_deref(), is_warming_up));
        self.returning_since = Some(slot.arrived);
        let slot = self.slot.insert(slot);
        let request_timeout = version.service.limits.request_timeout;
        let deadline = slot.granted + request_timeout;

        let was_kept_alive = matches!(way_in, WayIn::KeptAlive(_));
        let connection = match way_in {
            WayIn::KeptAlive(connection) => connection.take_over(terms.worker),
            WayIn::Connect(address) => {
                let connecting =
                    Box::pin(wait_for_app(request_timeout, Connection::open(&address, protocol, terms.worker)));
                connecting.await.ok_or(ExchangeError::TimedOut)?
            }
        };
        let connection = match connection {
            Ok(connection) => connection,
            Err(error) => return self.after_failed_connection(error.kind()).map(|()| None),
        };

        let has_body = !body.is_end_stream();
        let mut exchange = request.send(version, connection, std::mem::take(body));
        let mut headers = HeaderMap::new();
        let mut header_lines = PassedFields::default();
        let limits = HeadLimits { deadline, request_timeout, upload_silence: terms.upload_silence };
        let head = poll_fn(|cx| {
            let fields = if terms.reads_headers { Fields::Map(&mut headers) } else { Fields::Lines(&mut header_lines) };
            let head = exchange.poll_head(cx, fields, limits);
            for interim in exchange.take_interims() {
                request.pass_on(interim);
            }
            head
        });
        let status = match head.await {
            Ok(status) => status,
            Err(error) => {
                let unsent = exchange.into_body();
                *body = self.after_failed_exchange(request, error, unsent, attempt, was_kept_alive, proof)?;
                return Ok(None);
            }
        };

        if proof != Proof::Serves {
            if may_be_loading(status, &headers, &header_lines, version.service.lifecycle.start_timeout) {
                *body = exchange.into_body().unwrap_or_default();
                self.wait_for_loading();
                return Ok(None);
            }
            if status == StatusCode::NOT_FOUND && awaited_start.is_some() && !self.was_resent {
                *body = exchange.into_body().unwrap_or_default();
                self.was_resent = true;
                self.served = None;
                Box::pin(sleep(LATE_ROUTES_PAUSE)).await;
                return Ok(None);
            }
            slot.note_proof(Proof::of(status));
        }
        self.may_keep_connection = terms.client.is_some()
            || protocol == Protocol::H2c
            || !may_leave_stray_bytes(request.method(), has_body, status);
        if let Some(phases) = &mut awaited_start {
            phases.app = Some(slot.granted.elapsed());
        }
        if is_first {
            let warm = || Phases { app: Some(slot.granted.elapsed()), ..Phases::default() };
            slot.note_first_response(awaited_start.as_deref().copied().unwrap_or_else(warm));
        }
        Ok(Some(Answer { status, headers, header_lines, exchange, instance: slot.instance, awaited_start }))
    }

    /// Gives the slot back if the instance is not there, and otherwise fails.
    fn after_failed_connection(&mut self, cause: ErrorKind) -> Result<(), DeliveryError> {
        match cause {
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset | ErrorKind::NotFound => {
                self.give_up_slot(SlotOutcome::Unreachable);
            }
            ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable
                if self.slot.as_ref().is_some_and(SlotGuard::doubt_machine) =>
            {
                self.give_up_slot(SlotOutcome::Abandoned);
            }
            // We are out of descriptors or ports, which is not the instance's fault.
            _ => return Err(DeliveryError::Exhausted),
        }
        Ok(())
    }

    /// Gives the slot back and returns the body if the request may be sent again, and otherwise fails.
    fn after_failed_exchange(
        &mut self,
        request: &impl Deliverable,
        error: ExchangeError,
        body: Option<RequestBody>,
        attempt: Attempt,
        was_kept_alive: bool,
        proof: Proof,
    ) -> Result<RequestBody, DeliveryError> {
        if let Some(slot) = &self.slot
            && matches!(error, ExchangeError::Closed(_))
            && slot.granted.elapsed() >= MACHINE_SILENCE / 2
        {
            slot.doubt_machine();
        }
        match (error, body) {
            (ExchangeError::Closed(Reached::NeverWritten), Some(body)) => {
                self.give_up_slot(if was_kept_alive { SlotOutcome::Abandoned } else { SlotOutcome::Unreachable });
                Ok(body)
            }
            (ExchangeError::Closed(Reached::Written), Some(body)) if attempt.is_repeatable => {
                if proof == Proof::Listens {
                    self.wait_for_loading();
                } else {
                    self.give_up_slot(SlotOutcome::Abandoned);
                    self.returning_since = None;
                }
                self.was_resent = true;
                Ok(body)
            }
            (ExchangeError::Closed(_) | ExchangeError::Protocol(_) | ExchangeError::TimedOut, _) => {
                self.version().note(Kind::RequestFailed, &format!("{request}: {error}"));
                Err(error.into())
            }
            _ => Err(error.into()),
        }
    }

    /// The instance turned the request away, and may only have opened its port early.
    fn wait_for_loading(&mut self) {
        self.served = None;
        if let Some(slot) = &self.slot {
            slot.ask_for(Proof::Answers, true);
        }
    }

    fn give_up_slot(&mut self, outcome: SlotOutcome) {
        self.served = None;
        if let Some(slot) = self.slot.take() {
            slot.release(outcome, None);
        }
    }

    /// A slot can be granted with no wait, so without this pause and limit a request could spin for ever.
    async fn pause_after_miss(&mut self) -> Result<(), DeliveryError> {
        let is_first = self.first_miss.is_none();
        let first_miss = *self.first_miss.get_or_insert_with(Instant::now);
        let service = &self.version().service;
        if first_miss.elapsed() > service.lifecycle.start_timeout + service.limits.pending_timeout {
            return Err(DeliveryError::Unreachable);
        }
        if self.was_resent || !is_first {
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }
}

async fn await_slot<R: Queueable>(
    queue: QueueGuard<'_>,
    request: &R,
    version: &Version,
    body: &mut RequestBody,
) -> Result<Result<(SlotGuard, Grant), Refusal>, R::Error> {
    tokio::select! {
        biased;
        entered = queue.wait() => Ok(entered),
        error = request.while_waiting(version, body) => Err(error),
    }
}

fn served_by(slot: &SlotGuard, awaited_start: Option<&Phases>, is_warming_up: bool) -> Served {
    let start = match awaited_start {
        None => Start::Warm,
        Some(phases) if phases.thawed => Start::Thaw,
        Some(_) => Start::Cold,
    };
    Served {
        instance: slot.instance,
        start,
        is_warming_up,
        wait: slot.wait,
        granted: slot.granted,
        released_early: None,
    }
}

/// A careless app sends a body after its answer to HEAD, and reads no request body that it has no use for.
/// Either would become part of the next client's exchange.
fn may_leave_stray_bytes(method: &Method, has_body: bool, status: StatusCode) -> bool {
    let expects_body = !matches!(*method, Method::GET | Method::DELETE | Method::OPTIONS | Method::TRACE);
    method == Method::HEAD || (has_body && !(expects_body && status.is_success()))
}

/// What an outcome says about the instance that had the request.
fn for_scaler(outcome: &RequestOutcome) -> SlotOutcome {
    match (outcome.end, outcome.end.reason()) {
        (RequestEnd::AppAnswered, _) if outcome.status.is_some_and(|status| status.is_server_error()) => {
            SlotOutcome::ServerError
        }
        (RequestEnd::AppAnswered, _) => SlotOutcome::Answered,
        (_, Some(Reason::AppTimeout)) => SlotOutcome::TimedOut,
        (_, Some(Reason::AppClosed | Reason::AppProtocol | Reason::AppTruncated | Reason::StreamTimeout)) => {
            SlotOutcome::Failed
        }
        _ => SlotOutcome::Abandoned,
    }
}
