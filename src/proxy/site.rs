//! The immutable snapshot that requests are routed by.

use std::path::PathBuf;
use std::sync::Arc;

use ipnet::IpNet;

use super::gates::Gates;
use crate::config::{ConnectionLimits, Project};
use crate::driver::Pool;
use crate::routing::{PrivatePaths, Router};
use crate::tls::Tls;

/// What a site needs of the running proxy.
pub struct Surroundings<'a> {
    /// With the port that it listens on.
    pub tls: Option<(Tls, u16)>,
    pub plain_port: u16,
    pub state_folder: PathBuf,
    pub operator_password: &'a str,
}

pub struct Site {
    pub(super) router: Router,
    /// In the order of the project's services.
    pub(super) routes: Vec<Route>,
    /// With the port that it listens on.
    pub(super) tls: Option<(Tls, u16)>,
    pub(super) plain_port: u16,
    /// With its links resolved.
    pub(super) state_folder: PathBuf,
    pub(super) trusted_proxies: Vec<IpNet>,
    pub(super) limits: ConnectionLimits,
    /// Given to apps with a local client's request. One that passes it back to us keeps the request local.
    pub(super) local_mark: String,
}

pub(super) struct Route {
    pub pool: Arc<Pool>,
    pub private_paths: PrivatePaths,
    pub gates: Gates,
}

impl Site {
    /// `pools` are in the order of the project's services.
    pub fn new(project: &Project, pools: &[Arc<Pool>], surroundings: Surroundings<'_>) -> anyhow::Result<Self> {
        let Surroundings { tls, plain_port, state_folder, operator_password } = surroundings;
        let route = |pool: &Arc<Pool>| Route {
            pool: pool.clone(),
            private_paths: PrivatePaths::new(&pool.service.lifecycle),
            gates: Gates::new(&pool.service, operator_password),
        };

        Ok(Self {
            router: Router::new(project),
            routes: pools.iter().map(route).collect(),
            tls,
            plain_port,
            state_folder,
            trusted_proxies: project.front.trusted_proxies.clone(),
            limits: project.front.limits,
            local_mark: format!("_{:.16}", random_secret()?),
        })
    }
}

/// 32 hex digits.
pub fn random_secret() -> anyhow::Result<String> {
    let mut secret = [0; 16];
    aws_lc_rs::rand::fill(&mut secret)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(secret)))
}
