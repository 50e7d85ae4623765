//! The parts of a running proxy that the admin API reads and changes.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::watch;

use super::error::AdminError;
use super::network::NetworkListener;
use super::selector::Selector;
use crate::config::{closest, normalize_host};
use crate::cron::Cron;
use crate::deploy::DeployContext;
use crate::engine::VersionRole;
use crate::exec::CommandRunner;
use crate::proxy::{ProxyContext, Site};
use crate::routing::ClientKind;
use crate::version::{Registry, Version};

pub struct Admin {
    pub registry: Arc<Registry>,
    pub deploys: Arc<DeployContext>,
    pub listeners: Vec<SocketAddr>,
    pub tls_listeners: Vec<SocketAddr>,
    pub cron: Arc<Cron>,
    pub runner: Arc<CommandRunner>,
    pub proxy: Arc<ProxyContext>,
    pub site: watch::Receiver<Site>,
    pub network: NetworkListener,
}

impl Admin {
    /// Returns at least one version. The one with the most traffic comes first.
    pub(super) fn find(&self, selector: &Selector) -> Result<Vec<Arc<Version>>, AdminError> {
        let lineup = self.registry.lineup();
        let mut found = lineup.versions_of(&selector.service).to_vec();
        found.retain(|version| selector.matches(&version.service.id));
        if !found.is_empty() {
            return Ok(found);
        }
        let services = lineup.router.offers().iter().map(|offer| offer.name().as_str());
        let hint = match closest(selector.service.as_str(), services) {
            Some(name) if name != selector.service.as_str() => format!("did you mean `{name}`?"),
            _ => "`idlewake status` lists what there is".into(),
        };
        Err(AdminError::NotFound(format!("there is no `{selector}`; {hint}")))
    }

    pub(super) fn find_lead(&self, selector: &Selector) -> Result<Arc<Version>, AdminError> {
        Ok(self.find(selector)?.remove(0))
    }

    /// For a command, a service stands for its first version and all others that have traffic.
    pub(super) fn find_for_command(&self, selector: &Selector) -> Result<Vec<Arc<Version>>, AdminError> {
        let mut found = self.find(selector)?;
        let others = found.split_off(1);
        found.extend(others.into_iter().filter(|version| version.commands.role() == VersionRole::Traffic));
        Ok(found)
    }

    /// Returns the version that a local request with this host would reach.
    pub(super) fn find_by_host(&self, host: &str) -> Result<Arc<Version>, AdminError> {
        let lineup = self.registry.lineup();
        match normalize_host(host).and_then(|host| lineup.router.resolve(&host, ClientKind::Local)) {
            Some(found) => Ok(lineup.versions[found.service][found.version.unwrap_or(0)].clone()),
            None => Err(AdminError::NotFound("no service has this host name".into())),
        }
    }
}
