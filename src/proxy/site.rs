//! The immutable snapshot that requests are routed by.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::IpNet;

use super::gates::Gates;
use crate::config::{ConnectionLimits, LogFormat, Name, Protocol};
use crate::digest::random_secret;
use crate::routing::{ClientKind, PrivatePaths, Router};
use crate::spool::Space;
use crate::supervisor::PublicAddress;
use crate::telemetry::{Sink, Telemetry};
use crate::tls::TlsServer;
use crate::version::{Lineup, Version};

/// What stays the same for as long as the proxy runs.
pub struct ProxyContext {
    pub plain_port: Option<u16>,
    /// This path has its links resolved.
    pub state_folder: PathBuf,
    /// This opens the paths that have a `login`.
    pub operator_password: String,
    pub telemetry: Arc<Telemetry>,
    pub spool_space: Arc<Space>,
    /// Apps get this with a local client's request. One that passes it back to us keeps the request local.
    pub(super) local_mark: String,
    /// Whether a local client is a developer, to be shown the output of an app that fails.
    shows_failures: bool,
}

#[derive(Clone)]
pub struct Site {
    pub(super) router: Arc<Router>,
    /// These are by service and then by version, in the router's order.
    pub(super) routes: Arc<[Vec<Route>]>,
    pub(super) https: Option<Https>,
    pub(super) limits: ConnectionLimits,
    pub(super) context: Arc<ProxyContext>,
    pub(super) access_log: Option<(LogFormat, Arc<Sink>)>,
    trusted_proxies: Vec<IpNet>,
}

#[derive(Clone)]
pub(super) struct Https {
    pub tls: Arc<TlsServer>,
    pub port: u16,
}

#[derive(Clone)]
pub(super) struct Route {
    pub version: Arc<Version>,
    pub address: Arc<PublicAddress>,
    pub private_paths: Arc<PrivatePaths>,
    pub gates: Arc<Gates>,
}

impl ProxyContext {
    pub fn new(
        plain_port: Option<u16>,
        state_folder: PathBuf,
        shows_failures: bool,
        telemetry: Arc<Telemetry>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            plain_port,
            spool_space: Arc::new(Space::new(state_folder.clone())),
            state_folder,
            operator_password: random_secret()?,
            local_mark: format!("_{:.16}", random_secret()?),
            shows_failures,
            telemetry,
        })
    }
}

impl Site {
    /// A version that was in the `earlier` site keeps its gates, and so what its rate limits have counted.
    /// `tls` comes with the port that it listens on.
    pub fn new(
        lineup: &Lineup,
        tls: Option<(Arc<TlsServer>, u16)>,
        context: Arc<ProxyContext>,
        earlier: Option<&Self>,
    ) -> Self {
        let front = &lineup.project.front;
        context.spool_space.set_limit(front.limits.max_buffered);
        let kept = earlier.iter().flat_map(|site| site.routes.iter().flatten());
        let kept: HashMap<_, _> = kept.map(|route| (Arc::as_ptr(&route.version), route)).collect();
        let route = |version: &Arc<Version>| match kept.get(&Arc::as_ptr(version)) {
            Some(&route) => Route { address: version.address(), ..route.clone() },
            None => Route {
                version: version.clone(),
                address: version.address(),
                private_paths: PrivatePaths::new(&version.service.lifecycle).into(),
                gates: Gates::new(&version.service, &context.operator_password).into(),
            },
        };
        Self {
            router: lineup.router.clone(),
            routes: lineup.versions.iter().map(|versions| versions.iter().map(route).collect()).collect(),
            https: tls.map(|(tls, port)| Https { tls, port }),
            trusted_proxies: front.trusted_proxies.clone(),
            limits: front.limits,
            access_log: context.telemetry.access.current(),
            context,
        }
    }

    pub fn certificate_expiries(&self) -> Vec<(String, SystemTime)> {
        self.https.iter().flat_map(|https| https.tls.expiries()).collect()
    }

    /// What the service's version with the most traffic speaks.
    pub fn protocol_of(&self, service: &Name) -> Option<Protocol> {
        Some(self.router.offers()[self.router.position(service)?].versions[0].traffic.protocol)
    }

    pub(super) fn shows_failures_to(&self, client: ClientKind) -> bool {
        self.context.shows_failures && client == ClientKind::Local
    }

    pub(super) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }
}
