//! The one owner of a project's versions. Every change takes effect here, and nothing else publishes a lineup.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::canary::TurnBackAlerts;
use super::error::ChangeError;
use super::proxy_control::{AddressHold, ProxyControl};
use super::record::ServiceRecord;
use super::service_versions::{ServiceVersions, assign_role};
use super::turns::ServiceTurn;
use crate::config::{Name, Problem, Project, VersionId, closest};
use crate::engine::VersionRole;
use crate::routing::Router;
use crate::store::{Row, Table};
use crate::version::{Lineup, Overrides, Registry};

pub(super) type Services = BTreeMap<Name, ServiceVersions>;

pub(super) struct VersionSet {
    registry: Arc<Registry>,
    proxy: Arc<dyn ProxyControl>,
    contents: Mutex<Contents>,
}

struct Contents {
    project: Arc<Project>,
    services: Services,
    /// These are as in the database, by `service/version`.
    overrides: HashMap<String, Overrides>,
    turn_back_alerts: TurnBackAlerts,
}

impl VersionSet {
    /// The set has no service until the first [`Self::publish`].
    pub fn new(registry: Arc<Registry>, proxy: Arc<dyn ProxyControl>) -> anyhow::Result<Self> {
        let contents = Contents {
            project: registry.lineup().project.clone(),
            services: Services::new(),
            overrides: registry.project.database.documents(Table::Overrides)?,
            turn_back_alerts: TurnBackAlerts::default(),
        };
        Ok(Self { registry, proxy, contents: Mutex::new(contents) })
    }

    pub fn project(&self) -> Arc<Project> {
        self.contents.lock().project.clone()
    }

    pub fn services(&self) -> Services {
        self.contents.lock().services.clone()
    }

    /// Returns a copy, which is empty for an unknown service. It stays true only while the service's turn is held.
    pub fn of(&self, service: &Name) -> ServiceVersions {
        self.contents.lock().services.get(service).cloned().unwrap_or_default()
    }

    /// Fails unless the service has a version.
    pub fn require(&self, service: &Name) -> Result<(), ChangeError> {
        let contents = self.contents.lock();
        if contents.services.get(service).is_some_and(|versions| !versions.is_empty()) {
            return Ok(());
        }
        let known = contents.services.iter().filter(|(_, versions)| !versions.is_empty());
        let closest = closest(service.as_str(), known.map(|(name, _)| name.as_str()));
        Err(ChangeError::UnknownService { name: service.clone(), closest: closest.map(str::to_owned) })
    }

    /// The one step in which a change to one service takes effect.
    pub async fn commit(&self, turn: &ServiceTurn, mut versions: ServiceVersions) -> Result<(), ChangeError> {
        let name = &turn.service;
        versions.drop_unused_settings();
        let record = Row::new(Table::Services, name.to_string(), Some(&versions.record))?;
        self.registry.project.database.write(vec![record, versions.settings_row(name)?]).await?;
        self.publish(Services::from([(name.clone(), versions)]));
        Ok(())
    }

    /// Stores a record that routes every request as the present one does.
    pub async fn store_record(&self, turn: &ServiceTurn, record: ServiceRecord) -> anyhow::Result<()> {
        self.registry.project.database.put(Table::Services, turn.service.to_string(), Some(&record)).await?;
        if let Some(versions) = self.contents.lock().services.get_mut(&turn.service) {
            versions.record = record;
        }
        Ok(())
    }

    /// The one step in which a reload takes effect. The caller has the turn of each `changed` service.
    ///
    /// `once_stored` runs when nothing can fail any more, and before any request sees the change.
    pub async fn commit_reload(
        &self,
        project: Arc<Project>,
        changed: Services,
        once_stored: impl FnOnce(),
    ) -> Result<(), ChangeError> {
        let mut rows = Vec::new();
        for (name, versions) in &changed {
            if versions.has_deployed() {
                rows.push(versions.settings_row(name)?);
            }
        }
        self.registry.project.database.write(rows).await?;
        once_stored();
        self.contents.lock().project = project;
        self.publish(changed);
        Ok(())
    }

    /// Puts in force what the database holds already, or is not to hold.
    ///
    /// A version can take requests before any are routed to it, and gives them up only once none are.
    pub fn publish(&self, changed: Services) {
        let roles: Vec<_> = changed.values().flat_map(ServiceVersions::roles).collect();
        let (with_traffic, without_traffic): (Vec<_>, Vec<_>) =
            roles.into_iter().partition(|(_, role)| *role == VersionRole::Traffic);

        let mut contents = self.contents.lock();
        let alerts = &self.registry.project.telemetry.alerts;
        for (name, versions) in &changed {
            contents.turn_back_alerts.follow(alerts, name, versions.record.turn_back.as_ref());
        }
        contents.services.extend(changed);
        let lineup = Arc::new(lineup_of(&contents.project, &contents.services));
        for (version, role) in with_traffic {
            assign_role(&version, role);
        }
        self.registry.set_lineup(lineup.clone());
        self.proxy.publish(&lineup);
        for (version, role) in without_traffic {
            assign_role(&version, role);
        }
    }

    /// Forgets a service that the database does not hold.
    pub fn remove(&self, service: &Name) {
        self.contents.lock().services.remove(service);
        self.publish(Services::new());
    }

    /// Routes the calls between services as if `changed` were in force, until the next lineup.
    pub fn preview(&self, project: &Arc<Project>, changed: Services) {
        let mut services = self.services();
        services.extend(changed);
        self.proxy.preview(&lineup_of(project, &services));
    }

    /// Binds the addresses that would be exposed with `changed` in force. Hold the result until the commit.
    pub fn reserve_addresses(&self, project: &Arc<Project>, changed: Services) -> Result<AddressHold, Problem> {
        let mut services = self.services();
        services.extend(changed);
        self.proxy.reserve_addresses(&lineup_of(project, &services))
    }

    pub fn stored_overrides(&self, id: &VersionId) -> Overrides {
        self.contents.lock().overrides.get(&id.to_string()).copied().unwrap_or_default()
    }

    pub async fn store_overrides(&self, id: &VersionId, overrides: Overrides) -> anyhow::Result<()> {
        if overrides == self.stored_overrides(id) {
            return Ok(());
        }
        let document = if overrides == Overrides::default() { None } else { Some(&overrides) };
        self.registry.project.database.put(Table::Overrides, id.to_string(), document).await?;
        self.contents.lock().overrides.insert(id.to_string(), overrides);
        Ok(())
    }
}

/// The project's services come first, in its order.
fn lineup_of(project: &Arc<Project>, services: &Services) -> Lineup {
    let positions: HashMap<_, _> =
        project.services.iter().enumerate().map(|(index, service)| (&service.id.service, index)).collect();
    let mut ordered: Vec<_> = services.iter().collect();
    ordered.sort_by_key(|(name, _)| positions.get(name).copied().unwrap_or(usize::MAX));

    let mut offers = Vec::new();
    let mut versions = Vec::new();
    for (_, service) in ordered {
        if let Some(offer) = service.offer() {
            offers.push(offer);
            versions.push(service.lead_first());
        }
    }
    Lineup { router: Router::new(project, offers).into(), project: project.clone(), versions }
}
