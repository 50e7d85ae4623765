//! A cron job's request. Unlike our other requests, it queues for a slot and wakes the pool.

use std::sync::Arc;

use anyhow::Context;
use http::StatusCode;
use http::uri::PathAndQuery;

use super::lifecycle_request::Get;
use super::{Attempt, Entrance, Pool};
use crate::engine::{Arrival, Outcome, Refusal};
use crate::upstream::Connection;

/// The address is the one that Google's cron comes from, which some apps check.
const HEADERS: &[(&str, &str)] =
    &[("x-appengine-cron", "true"), ("x-appengine-user-ip", "0.1.0.2"), ("x-forwarded-for", "0.1.0.2")];

impl Pool {
    /// Returns when the response has ended.
    pub async fn send_cron_request(self: &Arc<Self>, path: &PathAndQuery) -> anyhow::Result<StatusCode> {
        self.built().await?;
        let refused = |refusal| {
            anyhow::anyhow!(match refusal {
                Refusal::Stopped => "its service is stopped",
                Refusal::BackingOff { .. } => "its service failed to start",
                Refusal::OverQuota { .. } => "its service has used up its instance_hours",
                _ => "no instance had room for it in time",
            })
        };
        let mut arrival =
            Arrival { seat: None, sticky: None, is_low_priority: false, returning_since: None, worker: 0 };
        loop {
            let entrance =
                self.enter(Attempt { arrival, repeatable: false }, &format_args!("cron job {}", path.path()));
            let mut lease = match entrance.map_err(refused)? {
                Entrance::Now(lease) => lease,
                Entrance::Later(place) => place.wait().await.map_err(refused)?,
            };
            arrival.returning_since = Some(lease.arrived);
            let Some(address) = lease.address_for_own_connection() else { continue };
            let exchange = async {
                let connection = Connection::open(&address, self.service.traffic.protocol, 0).await.ok()?;
                Some(Get { pool: self, host: None, path, headers: HEADERS }.send(connection).await)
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
            if let Some(answer) = answer.ok().context("it outlasted request_timeout")? {
                return Ok(answer?);
            }
        }
    }
}
