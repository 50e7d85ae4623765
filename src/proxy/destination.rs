//! Which version a request goes to.

use http::request::Parts;

use super::cookies;
use super::handler::Inbound;
use super::origin;
use super::response::ProxyError;
use super::site::{Route, Site};
use crate::routing::{Shard, SplitBy};

#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub route: &'a Route,
    /// The numbered instance that the host named.
    pub seat: Option<u32>,
    pub names_version: bool,
}

pub(super) fn find<'a>(
    site: &'a Site,
    inbound: &Inbound<'_>,
    head: &Parts,
    host: &str,
) -> Result<Destination<'a>, ProxyError> {
    let target = match &inbound.peer.door.service {
        Some(service) => site.router.direct(service, host),
        None => site.router.route(host, head.uri.path(), inbound.origin.client),
    };
    let target = target.ok_or(ProxyError::UnknownHost)?;
    let version = match (target.version, target.instance) {
        (Some(named), _) => named,
        (None, Some(_)) => 0,
        (None, None) => version_logged_in_to(site, inbound, target.service)
            .unwrap_or_else(|| site.router.offers()[target.service].choose(|by| shard(inbound, head, by))),
    };
    let route = &*site.routes[target.service][version];
    if !route.pool.service.serves_http() {
        return Err(ProxyError::UnknownHost);
    }
    if route.private_paths.contains(head.uri.path()) {
        return Err(ProxyError::PrivatePath);
    }
    if inbound.survey.hops && origin::is_looping(&head.headers, route.pool.service.id.service.as_str()) {
        return Err(ProxyError::Loop);
    }
    Ok(Destination { route, seat: target.instance, names_version: target.version.is_some() })
}

/// A client stays with the version that knows its connection, for as long as that has traffic.
fn version_logged_in_to(site: &Site, inbound: &Inbound<'_>, service: usize) -> Option<usize> {
    let logins = inbound.peer.logins.borrow();
    if logins.is_empty() {
        return None;
    }
    let split = &site.router.offers()[service].split;
    let knows_client = |route: &Route| logins.client_at(&route.pool).is_some();
    site.routes[service].iter().position(|route| knows_client(route) && split.has(&route.pool.service.id.version))
}

fn shard(inbound: &Inbound<'_>, head: &Parts, by: SplitBy) -> Shard {
    match by {
        SplitBy::Ip => Shard::of_address(inbound.origin.address),
        SplitBy::Random => Shard::random(),
        SplitBy::Cookie => cookies::SHARD.value_in(&head.headers).map_or_else(
            || {
                let shard = inbound.new_shard.get().unwrap_or_else(Shard::random);
                inbound.new_shard.set(Some(shard));
                shard
            },
            Shard::of_cookie,
        ),
    }
}
