//! A trial's connection to a TCP service. It queues for a slot as a client's does, and sends nothing.

use std::fmt;
use std::future::pending;
use std::time::Duration;

use super::error::DeliveryError;
use super::request::{Destination, Queueable, Terms};
use super::slot::Delivery;
use crate::upstream::tcp::{FirstBytes, stays_open};
use crate::upstream::{CONTROL_THREAD, RequestBody};
use crate::version::Version;

struct OwnConnection;

/// Returns whether an instance spoke or kept the connection open. Call it on the control thread.
pub async fn connect_for_trial(destination: Destination) -> Result<bool, DeliveryError> {
    let connected =
        super::tcp::connect(&mut Delivery::to(destination), &mut OwnConnection, &mut FirstBytes::of(None)).await?;
    Ok(stays_open(&connected.app).await)
}

impl fmt::Display for OwnConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("its trial")
    }
}

impl Queueable for OwnConnection {
    type Error = DeliveryError;

    fn terms(&self, _: &Version) -> Terms {
        Terms::plain(CONTROL_THREAD)
    }

    fn build_limit(&self, _: &Version) -> Option<Duration> {
        None
    }

    fn route_again(&mut self, _: &Version) -> Result<Option<Destination>, DeliveryError> {
        Ok(None)
    }

    async fn while_waiting(&self, _: &Version, _: &mut RequestBody) -> DeliveryError {
        pending().await
    }
}
