//! The proxy's face toward clients, kept in step with the services behind it.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::launchers::Launchers;
use crate::config::{self, Name, Project, Service};
use crate::cron::Cron;
use crate::deploy::Stage;
use crate::proxy::{Listeners, ProxyContext, Site, Workers};
use crate::routing::{Offer, public_host};
use crate::supervisor::{PublicAddress, VersionSetup};
use crate::tls::{self, Tls};
use crate::version::Lineup;

pub(super) struct Front {
    pub launchers: Launchers,
    pub cron: Arc<Cron>,
    pub proxy: Arc<ProxyContext>,
    pub site: watch::Sender<Site>,
    /// What calls between services go by. It is ahead of `site` while a reload is tried.
    pub inner_site: watch::Sender<Site>,
    pub tls_port: Option<u16>,
    pub tls_folders: tls::Folders,
    /// With the settings that it was made from.
    pub tls: Mutex<Option<(Arc<Tls>, Option<config::Tls>)>>,
    /// How many workers serve the outside.
    pub workers: usize,
    pub inner: Mutex<Inner>,
}

/// The ports by which services call each other. They have a worker of their own, which outlasts the others at shutdown.
#[derive(Default)]
pub(super) struct Inner {
    worker: Option<Workers>,
    ports: HashMap<Name, Port>,
}

struct Port {
    address: SocketAddr,
    /// The port closes when this is dropped.
    _open: watch::Sender<()>,
}

/// A file that a change is about to make. It is removed again, if still empty, unless the change is kept.
struct NewFile(Option<PathBuf>);

impl NewFile {
    fn watch(path: Option<PathBuf>) -> Self {
        Self(path.filter(|path| path.symlink_metadata().is_err()))
    }

    fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if let Some(path) = &self.0
            && path.symlink_metadata().is_ok_and(|found| found.len() == 0)
        {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Front {
    pub async fn drain_inner(&self, limit: Duration) {
        let worker = self.inner.lock().worker.take();
        if let Some(worker) = worker {
            worker.drain(limit).await;
        }
    }

    fn own_port(&self, service: &Name) -> std::io::Result<SocketAddr> {
        let Inner { worker, ports } = &mut *self.inner.lock();
        if !ports.contains_key(service) {
            let worker = match worker {
                Some(worker) => worker,
                None => worker.insert(Workers::start(self.workers..self.workers + 1, &self.inner_site)?),
            };
            let listener = Listeners::own_port(service.clone())?;
            let (open, wanted) = watch::channel(());
            ports.insert(service.clone(), Port { address: listener.plain[0], _open: open });
            worker.listen_until(listener, wanted);
        }
        Ok(ports[service].address)
    }

    fn tls(&self) -> Option<(Arc<Tls>, u16)> {
        self.tls.lock().as_ref().map(|(tls, _)| tls.clone()).zip(self.tls_port)
    }

    /// `version` is one without traffic, which needs a name of its own.
    fn address(&self, project: &Project, offer: &Offer, version: Option<&Name>) -> PublicAddress {
        let locate = |version| {
            let (host, plain_port) = (public_host(project, offer, version), self.proxy.plain_port);
            let secure = self.tls().filter(|(tls, _)| plain_port.is_none() || tls.redirects(&host));
            let (scheme, port, usual) =
                secure.map_or(("http", plain_port.unwrap_or(80), 80), |(_, port)| ("https", port, 443));
            (scheme, if port == usual { host } else { format!("{host}:{port}") })
        };
        let (scheme, authority) = locate(None);
        let own = if version.is_some() { locate(version) } else { (scheme, authority.clone()) };
        PublicAddress { scheme, authority, url: format!("{}://{}", own.0, own.1) }
    }
}

impl Stage for Front {
    fn equip(&self, project: &Project, service: &Arc<Service>) -> anyhow::Result<VersionSetup> {
        let variable = |used: &Name| {
            let name = format!("IDLEWAKE_URL_{}", used.as_str().to_ascii_uppercase().replace('-', "_"));
            self.own_port(used)
                .map(|address| (name, format!("http://{address}")))
                .context("cannot open a port for `uses`")
        };
        Ok(VersionSetup {
            launcher: self.launchers.of(project, service)?,
            address: self.address(project, &Offer::sole(service), None),
            variables: service.uses.iter().map(variable).collect::<Result<_, _>>()?,
        })
    }

    fn prepare<'a>(&'a self, project: &'a Project) -> anyhow::Result<Box<dyn FnOnce() + Send + 'a>> {
        let settings = &project.front.tls;
        if let (Some(tls), None) = (settings, self.tls_port) {
            let remedy = "add --tls-listen, as in --tls-listen 0.0.0.0:443";
            return Err(tls.place.problem("tls is configured, and nothing listens for it", remedy).into());
        }
        crate::cron::check(project)?;
        let telemetry = &self.proxy.telemetry;
        let is_outdated =
            self.tls_port.is_some() && self.tls.lock().as_ref().is_none_or(|(_, made_from)| made_from != settings);
        let new_tls = is_outdated.then(|| Tls::new(settings.as_ref(), &self.tls_folders, telemetry)).transpose()?;
        let switch_cron = self.cron.prepare(&project.cron)?;
        let access_log = project.observing.access_log.as_ref();
        let usual_file = self.proxy.state_folder.join("logs/access.log");
        let new_file = NewFile::watch(access_log.map(|log| log.file.clone().unwrap_or(usual_file)));
        let switch_access_log = telemetry.access.prepare(access_log)?;
        Ok(Box::new(move || {
            switch_cron();
            switch_access_log();
            new_file.keep();
            telemetry.alerts.send_to(project.observing.alert_webhook.clone());
            if let Some((old, _)) = new_tls.and_then(|new| self.tls.lock().replace((new.into(), settings.clone()))) {
                old.close();
            }
        }))
    }

    fn preview(&self, lineup: &Lineup) {
        let site = Site::new(lineup, self.tls(), self.proxy.clone(), Some(&self.site.borrow()));
        self.inner_site.send_replace(site);
    }

    fn keep_ports(&self, used: &HashSet<Name>) {
        self.inner.lock().ports.retain(|service, _| used.contains(service));
    }

    fn publish(&self, lineup: &Lineup) {
        self.tls().iter().for_each(|(tls, _)| tls.follow(&lineup.project, &lineup.router));
        for (offer, pools) in lineup.router.offers().iter().zip(&lineup.versions) {
            for pool in pools {
                let version = Some(&pool.service.id.version).filter(|version| !offer.split.has(version));
                pool.set_address(self.address(&lineup.project, offer, version));
            }
        }
        self.site.send_modify(|site| *site = Site::new(lineup, self.tls(), self.proxy.clone(), Some(site)));
        self.inner_site.send_replace(self.site.borrow().clone());
    }
}
