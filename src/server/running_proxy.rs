//! The listeners' routes, certificates, cron and logs, kept in step with each change of versions.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::exposed_ports::ExposedPorts;
use super::launchers::{Launchers, refuse_root};
use super::public_address::{self, PublicPorts};
use super::service_ports::ServicePorts;
use crate::config::{self, Name, Problem, Project, Protocol, Service};
use crate::cron::Cron;
use crate::deploy::{AddressHold, ApplySettings, ProxyControl};
use crate::exec::{CommandRunner, ServiceAddresses};
use crate::proxy::{ProxyContext, Site};
use crate::routing::Offer;
use crate::supervisor::{PublicAddress, VersionSetup};
use crate::tls::{self, TlsServer};
use crate::version::Lineup;

pub(super) struct RunningProxy {
    pub context: Arc<ProxyContext>,
    pub launchers: Launchers,
    pub cron: Arc<Cron>,
    pub runner: Arc<CommandRunner>,
    /// The routes of clients' requests.
    pub site: watch::Sender<Site>,
    pub service_ports: Arc<ServicePorts>,
    pub exposed_ports: ExposedPorts,
    pub tls_port: Option<u16>,
    pub tls_folders: tls::TlsFolders,
    pub tls: Mutex<Option<TlsInForce>>,
}

pub(super) struct TlsInForce {
    tls: Arc<TlsServer>,
    made_from: Option<config::Tls>,
}

impl RunningProxy {
    fn public_ports(&self) -> PublicPorts {
        let tls = self.tls.lock().as_ref().map(|in_force| in_force.tls.clone());
        PublicPorts { plain: self.context.plain_port, tls: tls.zip(self.tls_port) }
    }

    fn variables_for_uses(&self, project: &Project, service: &Service) -> anyhow::Result<BTreeMap<String, String>> {
        let mut variables = BTreeMap::new();
        for used in &service.uses {
            let protocol = match project.service(used) {
                Some(listed) => Some(listed.traffic.protocol),
                None => self.site.borrow().protocol_of(used),
            };
            let address = self.service_ports.provide(used, protocol.unwrap_or(Protocol::Http1));
            variables.extend(address.context("cannot open a port for `uses`")?.variables);
        }
        Ok(variables)
    }

    /// `name_in_url` is given for a version without traffic.
    fn address_of(
        &self,
        service: &Service,
        project: &Project,
        offer: &Offer,
        name_in_url: Option<&Name>,
    ) -> PublicAddress {
        if service.traffic.protocol == Protocol::Tcp
            && let Some(private) = self.service_ports.address_of(offer.name())
        {
            return public_address::of_tcp_service(offer, private);
        }
        self.public_ports().address(project, offer, name_in_url)
    }

    fn site_for(&self, lineup: &Lineup) -> Site {
        Site::new(lineup, self.public_ports().tls, self.context.clone(), Some(&self.site.borrow()))
    }

    /// Returns `None` if what is in force can stay.
    fn prepare_tls(&self, settings: &Option<config::Tls>) -> anyhow::Result<Option<TlsInForce>> {
        if self.tls_port.is_none() {
            let Some(settings) = settings else { return Ok(None) };
            let remedy = "add --tls-listen, as in --tls-listen 0.0.0.0:443";
            return Err(settings.place.problem("tls is configured, and nothing listens for it", remedy).into());
        }
        if self.tls.lock().as_ref().is_some_and(|in_force| in_force.made_from == *settings) {
            return Ok(None);
        }
        let tls = TlsServer::new(settings.as_ref(), &self.tls_folders, &self.context.telemetry)?;
        Ok(Some(TlsInForce { tls: tls.into(), made_from: settings.clone() }))
    }
}

impl ProxyControl for RunningProxy {
    fn set_up(&self, project: &Project, service: &Arc<Service>) -> anyhow::Result<VersionSetup> {
        let launcher = self.launchers.of(project, service)?;
        let variables = self.variables_for_uses(project, service)?;
        if service.traffic.protocol == Protocol::Tcp {
            self.service_ports.open(&service.id.service).context("cannot open a port for it")?;
        }
        let address = self.address_of(service, project, &Offer::sole(service), None);
        Ok(VersionSetup { launcher, address, variables })
    }

    fn prepare_settings<'a>(&'a self, project: &'a Project) -> anyhow::Result<ApplySettings<'a>> {
        crate::cron::check(project)?;
        let new_tls = self.prepare_tls(&project.front.tls)?;
        let switch_cron = self.cron.prepare(&project.cron)?;

        let telemetry = &self.context.telemetry;
        let access_log = project.observing.access_log.as_ref();
        let usual_file = self.context.state_folder.join("logs/access.log");
        let log_file = NewFile::unless_present(access_log.map(|log| log.file.clone().unwrap_or(usual_file)));
        let switch_access_log = telemetry.access.prepare(access_log)?;
        Ok(Box::new(move || {
            switch_cron();
            switch_access_log();
            log_file.keep();
            telemetry.alerts.send_to(project.observing.alert_webhook.clone());
            if let Some(new) = new_tls
                && let Some(old) = self.tls.lock().replace(new)
            {
                old.tls.close();
            }
        }))
    }

    fn reserve_addresses(&self, lineup: &Lineup) -> Result<AddressHold, Problem> {
        let offers = lineup.router.offers();
        if offers.iter().flat_map(|offer| &offer.exposed).any(|address| address.is_public()) {
            for version in lineup.all() {
                refuse_root(&version.service)?;
            }
        }
        Ok(Box::new(self.exposed_ports.reserve(offers)?))
    }

    fn preview(&self, lineup: &Lineup) {
        self.service_ports.route_by(self.site_for(lineup));
    }

    fn publish(&self, lineup: &Lineup) {
        if let Some((tls, _)) = self.public_ports().tls {
            tls.follow(&lineup.project, &lineup.router);
        }
        for (offer, versions) in lineup.router.offers().iter().zip(&lineup.versions) {
            for version in versions {
                let name = &version.service.id.version;
                let name_in_url = if offer.split.has(name) { None } else { Some(name) };
                version.set_address(self.address_of(&version.service, &lineup.project, offer, name_in_url));
            }
        }
        let site = self.site_for(lineup);
        self.site.send_replace(site.clone());
        self.service_ports.route_by(site);
        self.exposed_ports.follow(lineup.router.offers());
    }

    fn close_ports_except(&self, used: &HashSet<Name>) {
        self.service_ports.close_except(used);
    }
}

/// A file that a change is about to make. Dropping this removes the file again, if it is still empty.
struct NewFile {
    path: Option<PathBuf>,
}

impl NewFile {
    fn unless_present(path: Option<PathBuf>) -> Self {
        Self { path: path.filter(|path| path.symlink_metadata().is_err()) }
    }

    fn keep(mut self) {
        self.path = None;
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if let Some(path) = &self.path
            && path.symlink_metadata().is_ok_and(|found| found.len() == 0)
        {
            let _ = std::fs::remove_file(path);
        }
    }
}
