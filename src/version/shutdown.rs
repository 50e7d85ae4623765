//! Ends versions in an order that lets each app reach what it `uses` until it has gone.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::dependencies::Dependencies;
use super::running::Version;
use crate::config::Name;
use crate::engine::Presence;

/// Returns when every version has ended. Services that use each other in a circle stop together.
pub async fn shut_down_in_order(mut waiting: Vec<Arc<Version>>) {
    let mut dependencies = Dependencies::default();
    // Each version that uses another service has an entry here, until it has ended.
    let mut users: Vec<Name> = Vec::new();
    for version in waiting.iter().filter(|version| !version.service.uses.is_empty()) {
        dependencies.add(&version.service.id.service, &version.service.uses, Presence::ForItself);
        users.push(version.service.id.service.clone());
    }

    let mut departures = JoinSet::new();
    loop {
        let is_free = |version: &mut Arc<Version>| {
            !users.iter().any(|user| dependencies.stops_before(user, &version.service.id.service))
        };
        for version in waiting.extract_if(.., is_free) {
            let departure = version.commands.shut_down();
            departures.spawn(async move {
                departure.await;
                version
            });
        }
        let Some(Ok(ended)) = departures.join_next().await else { return };
        if !ended.service.uses.is_empty()
            && let Some(index) = users.iter().position(|user| *user == ended.service.id.service)
        {
            users.swap_remove(index);
        }
    }
}
