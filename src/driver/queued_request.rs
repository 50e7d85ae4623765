//! Requests of our own that queue for a slot and wake the pool, as a client's do: a cron job's, and a new version's trial.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::uri::PathAndQuery;
use tokio::time::Instant;

use super::lifecycle_request::Get;
use super::{Attempt, Entrance, Pool, Unavailable};
use crate::engine::{Arrival, Outcome, Refusal};
use crate::upstream::{Connection, ExchangeError};

/// A slot can be granted with no wait, so without this a retry would keep the control thread to itself.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub struct OwnRequest<'a> {
    /// What the log calls it.
    pub purpose: &'a (dyn Display + Sync),
    /// The service's public host, if none is given.
    pub host: Option<&'a str>,
    pub path: &'a PathAndQuery,
    pub headers: &'a [(&'a str, &'a str)],
    pub names_version: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("{}", match .0 {
        Refusal::Stopped | Refusal::Moved => "its service is stopped",
        Refusal::BackingOff { .. } => "its service failed to start",
        Refusal::OverQuota { .. } => "its service has used up its instance_hours",
        _ => "no instance had room for it in time",
    })]
    Refused(Refusal),
    #[error(transparent)]
    Exchange(#[from] ExchangeError),
    #[error("it outlasted request_timeout")]
    TimedOut,
    #[error("its service has `http: false`, so it takes no requests")]
    Worker,
    #[error("no instance accepted a connection within start_timeout")]
    Unreachable,
}

impl Pool {
    /// Returns when the response has ended.
    pub async fn send(self: &Arc<Self>, request: OwnRequest<'_>) -> Result<StatusCode, RequestError> {
        let OwnRequest { purpose, host, path, headers, names_version } = request;
        match self.built().await {
            Err(Unavailable::Closed) => return Err(RequestError::Refused(Refusal::Moved)),
            built => built?,
        };
        if !self.service.serves_http() {
            return Err(RequestError::Worker);
        }
        let mut arrival = Arrival { names_version, ..Arrival::default() };
        let mut first_miss = None;
        loop {
            let entrance = self.enter(Attempt { arrival, repeatable: false, client: None }, purpose);
            let mut lease = match entrance.map_err(RequestError::Refused)? {
                Entrance::Now(lease) => lease,
                Entrance::Later(place) => place.wait().await.map_err(RequestError::Refused)?,
            };
            arrival.returning_since = Some(lease.arrived);
            let address = lease.address_for_own_connection();
            let exchange = async {
                let connection = Connection::open(&address?, self.service.traffic.protocol, 0).await.ok()?;
                Some(Get::new(self, host, path, headers).send(connection).await)
            };
            let answer = tokio::time::timeout(self.service.limits.request_timeout, exchange).await;
            let outcome = match answer {
                Ok(Some(Ok(status))) if status.is_server_error() => Outcome::ServerError,
                Ok(Some(Ok(_))) => Outcome::Answered,
                Ok(Some(Err(_))) => Outcome::Abandoned,
                Ok(None) => Outcome::Unreachable,
                Err(_) => Outcome::TimedOut,
            };
            lease.finish(outcome, None);
            drop(lease);
            if let Some(answer) = answer.map_err(|_| RequestError::TimedOut)? {
                return Ok(answer?);
            }
            if first_miss.get_or_insert_with(Instant::now).elapsed() > self.service.lifecycle.start_timeout {
                return Err(RequestError::Unreachable);
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}
