//! Requests of our own that queue for a slot and wake a version as a client's do: a cron job's, and a trial's.

use std::fmt;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{Method, StatusCode};

use super::error::DeliveryError;
use super::request::{Deliverable, Destination, Queueable, Terms};
use super::slot::Delivery;
use crate::supervisor::OwnGet;
use crate::telemetry::RequestEnd;
use crate::upstream::{CONTROL_THREAD, Connection, Exchange, ExchangeError, RequestBody, wait_for_app};
use crate::version::Version;

/// Finds where a request goes once its version has lost its traffic.
pub type Reroute<'a> = &'a (dyn Fn() -> Option<Destination> + Sync);

pub struct OwnRequest<'a> {
    /// What the log calls it.
    pub purpose: &'a str,
    /// With no host, the service's public host is sent.
    pub host: Option<&'a str>,
    pub path: &'a PathAndQuery,
    pub headers: &'a [(&'a str, &'a str)],
    pub reroute: Option<Reroute<'a>>,
}

impl OwnRequest<'_> {
    /// Returns when the response has ended. Call it on the control thread.
    pub async fn send(mut self, delivery: &mut Delivery) -> Result<StatusCode, DeliveryError> {
        let (status, end, result) = match super::http::send(delivery, &mut self, RequestBody::Absent).await {
            Err(error) => (None, RequestEnd::Refused(error.reason()), Err(error)),
            Ok(answer) => match read_to_end(answer.exchange, delivery.version()).await {
                Ok(()) => (Some(answer.status), RequestEnd::AppAnswered, Ok(answer.status)),
                Err(error) => {
                    (Some(answer.status), RequestEnd::Broken(DeliveryError::reason_in_body(error)), Err(error.into()))
                }
            },
        };
        let outcome = delivery.finish(status, end, None);
        delivery.version().context.figures.lock().add_request(&outcome);
        result
    }
}

/// A handler may send its head first and do its work after.
async fn read_to_end(mut exchange: Exchange, version: &Version) -> Result<(), ExchangeError> {
    let limit = version.service.limits.request_timeout;
    let read = async {
        while poll_fn(|cx| exchange.poll_body(cx, limit)).await?.is_some() {}
        Ok(())
    };
    wait_for_app(limit, read).await.unwrap_or(Err(ExchangeError::TimedOut))
}

impl fmt::Display for OwnRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.purpose)
    }
}

impl Deliverable for OwnRequest<'_> {
    fn method(&self) -> &Method {
        &Method::GET
    }

    /// A job does its work on a GET, and must not run twice.
    fn may_be_repeated(&self) -> bool {
        false
    }

    fn send(&self, version: &Version, connection: Connection, body: RequestBody) -> Exchange {
        connection.send(&OwnGet::new(&version.context, self.host, self.path, self.headers), body)
    }

    fn pass_on(&self, _: idlewake_http1::Interim) {}
}

impl Queueable for OwnRequest<'_> {
    type Error = DeliveryError;

    fn terms(&self, _: &Version) -> Terms {
        Terms::plain(CONTROL_THREAD)
    }

    fn build_limit(&self, _: &Version) -> Option<Duration> {
        None
    }

    fn route_again(&mut self, left: &Version) -> Result<Option<Destination>, DeliveryError> {
        let destination = self.reroute.and_then(|reroute| reroute());
        Ok(destination.filter(|destination| !std::ptr::eq(Arc::as_ptr(&destination.version), left)))
    }

    async fn while_waiting(&self, _: &Version, _: &mut RequestBody) -> DeliveryError {
        pending().await
    }
}
