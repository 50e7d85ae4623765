//! One service's versions, and which of them have traffic. A change edits a copy of this, and commits the copy.

use std::sync::Arc;

use jiff::Timestamp;

use super::error::ChangeError;
use super::record::ServiceRecord;
use super::settings::ServiceSettings;
use crate::config::{Name, Problem, Protection, Service};
use crate::engine::VersionRole;
use crate::routing::{Offer, Shares, Split};
use crate::store::{Row, Table};
use crate::version::Version;

#[derive(Clone, Default)]
pub(super) struct ServiceVersions {
    pub record: ServiceRecord,
    pub settings: ServiceSettings,
    /// The version that is served from the project's own folder.
    pub in_folder: Option<Arc<Version>>,
    /// The versions that are copies, oldest first.
    pub deployed: Vec<Arc<Version>>,
}

impl ServiceVersions {
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Arc<Version>> {
        self.in_folder.iter().chain(&self.deployed)
    }

    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    pub fn has_deployed(&self) -> bool {
        !self.deployed.is_empty()
    }

    pub fn has(&self, name: &Name) -> bool {
        self.all().any(|version| name_of(version) == name)
    }

    pub fn get(&self, name: &Name) -> Result<&Arc<Version>, ChangeError> {
        self.all().find(|version| name_of(version) == name).ok_or_else(|| {
            let known = self.all().map(|version| name_of(version).to_string()).collect();
            ChangeError::UnknownVersion { name: name.clone(), known }
        })
    }

    /// Puts `new` in the place of the version with its name.
    pub fn replace(&mut self, new: &Arc<Version>) {
        for version in self.in_folder.iter_mut().chain(&mut self.deployed) {
            if name_of(version) == name_of(new) {
                *version = new.clone();
            }
        }
    }

    pub fn remove_deployed(&mut self, name: &Name) {
        self.deployed.retain(|version| name_of(version) != name);
        self.record.forget(name);
    }

    /// Takes the gates and secrets of the `service` in the project's own folder.
    pub fn follow_folder(&mut self, service: &Service) -> Result<(), Problem> {
        self.check_folder_name(service)?;
        self.settings.set_protection(Protection::of(service), None);
        Ok(())
    }

    pub fn check_folder_name(&self, service: &Service) -> Result<(), Problem> {
        if self.record.has(&service.id.version) {
            let cause = format!("{} is the name of a deployed version", service.id);
            return Err(service.place.problem(cause, "give `version` another"));
        }
        Ok(())
    }

    /// Returns each version whose gates or secrets are not those in `settings`, with the service that it should be.
    pub fn outdated(&self) -> Vec<(Arc<Version>, Arc<Service>)> {
        let mut outdated = Vec::new();
        for version in self.all() {
            let wanted = self.settings.protection_of(name_of(version)).apply_to(&version.service);
            if wanted != *version.service {
                outdated.push((version.clone(), Arc::new(wanted)));
            }
        }
        outdated
    }

    pub fn drop_unused_settings(&mut self) {
        self.settings.versions.retain(|version, _| self.record.has(version));
        if !self.has_deployed() {
            self.settings.origin = None;
        }
    }

    /// A service with no deployed version has no settings to keep.
    pub fn settings_row(&self, name: &Name) -> anyhow::Result<Row> {
        let document = if self.has_deployed() { Some(&self.settings) } else { None };
        Row::new(Table::Settings, name.to_string(), document)
    }

    /// Translates a stored split into the names that the versions have now.
    pub fn resolve(&self, stored: &Split) -> Split {
        let in_folder = self.in_folder.as_deref().map(name_of);
        stored.mapped(|name| if self.record.has(name) { Some(name.clone()) } else { in_folder.cloned() })
    }

    pub fn split(&self) -> Split {
        match (&self.record.split, &self.in_folder) {
            (Some(stored), _) => self.resolve(stored),
            (None, Some(version)) => Split::of(Shares::all_to(name_of(version).clone())),
            (None, None) => Split::default(),
        }
    }

    pub fn with_traffic(&self) -> Vec<Arc<Version>> {
        let split = self.split();
        self.all().filter(|version| split.has(name_of(version))).cloned().collect()
    }

    /// Returns the versions that have traffic here, and none in `after`.
    pub fn leaving_for(&self, after: &Self) -> Vec<Arc<Version>> {
        let split = after.split();
        let mut leaving = self.with_traffic();
        leaving.retain(|version| !split.has(name_of(version)));
        leaving
    }

    /// Records it if the folder has lost or regained its traffic since `before`.
    pub fn note_folder_traffic(&mut self, before: &Self, now: Timestamp) {
        if before.folder_has_traffic() && !self.folder_has_traffic() {
            self.record.folder_left = Some(now);
        } else if !before.folder_has_traffic() && self.folder_has_traffic() {
            self.record.end_folder_idle(now);
        }
    }

    pub fn folder_has_traffic(&self) -> bool {
        self.in_folder.as_ref().is_some_and(|version| self.split().has(name_of(version)))
    }

    /// Returns the role that each version should have.
    pub fn roles(&self) -> Vec<(Arc<Version>, VersionRole)> {
        let split = self.split();
        let mut roles = Vec::new();
        for version in self.all() {
            let role = if split.has(name_of(version)) {
                VersionRole::Traffic
            } else if self.can_run_beside_traffic(&version.service) {
                VersionRole::Addressed
            } else {
                VersionRole::Barred
            };
            roles.push((version.clone(), role));
        }
        roles
    }

    /// Whether a version without traffic may run. That a service has no data yet says nothing, since its next request
    /// may write some.
    pub fn can_run_beside_traffic(&self, service: &Service) -> bool {
        let serving = self.with_traffic();
        let is_exclusive = service.exclusive || serving.iter().any(|version| version.service.exclusive);
        serving.is_empty() || !is_exclusive
    }

    /// Returns all versions, with the one that has the largest share first. Of equal ones, that is the newest.
    pub fn lead_first(&self) -> Vec<Arc<Version>> {
        let shares = self.split().shares;
        let mut versions: Vec<_> = self.all().cloned().collect();
        let share_at = |index: usize| shares.of(name_of(&versions[index]));
        if let Some(index) = (0..versions.len()).max_by(|&a, &b| share_at(a).total_cmp(&share_at(b))) {
            let lead = versions.remove(index);
            versions.insert(0, lead);
        }
        versions
    }

    /// Host names, addresses and `internal` belong to the service, so the project's files still decide them after a deploy.
    pub fn offer(&self) -> Option<Offer> {
        let versions: Vec<_> = self.lead_first().iter().map(|version| version.service.clone()).collect();
        let lead = versions.first()?;
        let own = self.in_folder.as_ref().map_or(lead, |version| &version.service);
        let mut hosts = own.hosts.clone();
        hosts.extend(lead.hosts.iter().filter(|host| !own.hosts.contains(host)).cloned());
        let internal = own.internal || lead.internal;
        let mut exposed = Vec::new();
        for version in self.with_traffic().iter().rev().chain(&self.in_folder) {
            for address in &version.service.traffic.expose {
                if !exposed.contains(address) {
                    exposed.push(*address);
                }
            }
        }
        Some(Offer { versions, hosts, exposed, internal, split: self.split() })
    }
}

/// The version's name within its service.
pub(super) fn name_of(version: &Version) -> &Name {
    &version.service.id.version
}

/// Gives the version its role at once, and does not wait for the instances that this sends away.
pub(super) fn assign_role(version: &Version, role: VersionRole) {
    let _departure = version.commands.set_role(role);
}

/// Gives all the versions their role at once. The future ends when the instances that this sent away have gone.
pub(super) fn assign_roles(versions: &[Arc<Version>], role: VersionRole) -> impl Future<Output = ()> + use<> {
    let departures: Vec<_> = versions.iter().map(|version| version.commands.set_role(role)).collect();
    async move {
        for departure in departures {
            departure.await;
        }
    }
}
