//! The immutable snapshot that requests are routed by.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::IpNet;
use tokio::sync::Semaphore;

use super::gates::Gates;
use crate::config::{ConnectionLimits, LogFormat};
use crate::digest::random_secret;
use crate::driver::{Lineup, Pool, PublicAddress};
use crate::routing::{Client, PrivatePaths, Router};
use crate::spool::Space;
use crate::telemetry::{Sink, Telemetry};
use crate::tls::Tls;

/// What stays the same for as long as the proxy runs.
pub struct Surroundings {
    pub plain_port: Option<u16>,
    /// With its links resolved.
    pub state_folder: PathBuf,
    /// Opens the paths that have a `login`.
    pub operator_password: String,
    /// Given to apps with a local client's request. One that passes it back to us keeps the request local.
    pub(super) local_mark: String,
    /// Whether a local client is a developer, to be shown the output of an app that fails.
    shows_failures: bool,
    pub telemetry: Arc<Telemetry>,
    pub spool_space: Arc<Space>,
}

#[derive(Clone)]
pub struct Site {
    pub(super) router: Arc<Router>,
    /// By service and by version, in the router's order.
    pub(super) routes: Arc<[Vec<Arc<Route>>]>,
    /// With the port that it listens on.
    pub(super) tls: Option<(Arc<Tls>, u16)>,
    pub(super) limits: ConnectionLimits,
    pub(super) surroundings: Arc<Surroundings>,
    pub(super) access_log: Option<(LogFormat, Arc<Sink>)>,
    trusted_proxies: Vec<IpNet>,
}

pub(super) struct Route {
    pub pool: Arc<Pool>,
    pub address: Arc<PublicAddress>,
    pub private_paths: PrivatePaths,
    pub gates: Arc<Gates>,
    /// The places for requests that wait for its build.
    pub build_queue: Semaphore,
}

impl Surroundings {
    pub fn new(
        plain_port: Option<u16>,
        state_folder: PathBuf,
        shows_failures: bool,
        telemetry: Arc<Telemetry>,
    ) -> anyhow::Result<Self> {
        let (operator_password, local_mark) = (random_secret()?, format!("_{:.16}", random_secret()?));
        let spool_space = Arc::new(Space::new(state_folder.clone()));
        Ok(Self { spool_space, plain_port, state_folder, operator_password, local_mark, shows_failures, telemetry })
    }
}

impl Site {
    /// A pool that was in the `earlier` site keeps its gates, and so what its rate limits have counted.
    pub fn new(
        lineup: &Lineup,
        tls: Option<(Arc<Tls>, u16)>,
        surroundings: Arc<Surroundings>,
        earlier: Option<&Self>,
    ) -> Self {
        surroundings.spool_space.set_limit(lineup.project.front.limits.max_buffered);
        let kept = earlier.iter().flat_map(|site| site.routes.iter().flatten());
        let kept: HashMap<_, _> = kept.map(|route| (Arc::as_ptr(&route.pool), route)).collect();
        let route = |pool: &Arc<Pool>| match (kept.get(&Arc::as_ptr(pool)), pool.address()) {
            (Some(&route), address) if route.address == address => route.clone(),
            (kept, address) => Arc::new(Route {
                pool: pool.clone(),
                address,
                build_queue: Semaphore::new(pool.service.limits.max_pending_requests),
                private_paths: PrivatePaths::new(&pool.service.lifecycle),
                gates: kept.map_or_else(
                    || Gates::new(&pool.service, &surroundings.operator_password).into(),
                    |route| route.gates.clone(),
                ),
            }),
        };
        Self {
            router: lineup.router.clone(),
            routes: lineup.pools.iter().map(|versions| versions.iter().map(route).collect()).collect(),
            tls,
            trusted_proxies: lineup.project.front.trusted_proxies.clone(),
            limits: lineup.project.front.limits,
            access_log: surroundings.telemetry.access_log(),
            surroundings,
        }
    }

    pub fn certificate_expiries(&self) -> Vec<(String, std::time::SystemTime)> {
        self.tls.iter().flat_map(|(tls, _)| tls.expiries()).collect()
    }

    pub(super) fn shows_failures_to(&self, client: Client) -> bool {
        self.surroundings.shows_failures && client == Client::Local
    }

    pub(super) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }
}
