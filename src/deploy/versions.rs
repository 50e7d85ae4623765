//! One service's versions, and which of them have traffic.

use std::sync::Arc;

use anyhow::Context as _;
use jiff::Timestamp;

use super::record::Record;
use super::settings::Settings;
use crate::config::{Name, Problem, Service};
use crate::engine::VersionRole;
use crate::routing::{Offer, Shares, Split};
use crate::store::{Row, Table};
use crate::version::Version;

#[derive(Clone, Default)]
pub(super) struct Versions {
    pub record: Record,
    pub settings: Settings,
    /// The one in the folder if there is one, and then the deployed ones by age.
    pub all: Vec<Listed>,
    pub turn: Arc<tokio::sync::Mutex<()>>,
    /// Held through a deploy's build as well.
    pub deploying: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
pub(super) struct Listed {
    pub pool: Arc<Version>,
    /// When a deployed copy's build ended.
    pub sealed: Option<Timestamp>,
}

impl Listed {
    pub fn name(&self) -> &Name {
        &self.pool.service.id.version
    }
}

impl Versions {
    pub fn folder(&self) -> Option<&Arc<Version>> {
        self.all.first().filter(|version| version.sealed.is_none()).map(|version| &version.pool)
    }

    /// Returns the one that it replaces.
    pub fn set_folder(&mut self, pool: Option<Arc<Version>>) -> Option<Arc<Version>> {
        let count = usize::from(self.folder().is_some());
        self.all.splice(..count, pool.map(|pool| Listed { pool, sealed: None })).next().map(|version| version.pool)
    }

    /// The versions whose gates or secrets are not those in `settings`: each one's index, and the service that it should be.
    pub fn outdated(&self) -> Vec<(usize, Arc<Service>)> {
        let mut outdated = Vec::new();
        for (index, version) in self.all.iter().enumerate() {
            let wanted = self.settings.protection_of(version.name()).apply_to(&version.pool.service);
            if wanted != *version.pool.service {
                outdated.push((index, Arc::new(wanted)));
            }
        }
        outdated
    }

    /// A service with no deployed version has no settings to keep.
    pub fn settings_row(&self, name: &Name) -> anyhow::Result<Row> {
        let document = if self.record.versions.is_empty() { None } else { Some(&self.settings) };
        Row::new(Table::Settings, name.to_string(), document)
    }

    pub fn check_folder_name(&self, service: &Service) -> Result<(), Problem> {
        match self.record.has(&service.id.version) {
            true => Err(service
                .place
                .problem(format!("{} is the name of a deployed version", service.id), "give `version` another")),
            false => Ok(()),
        }
    }

    pub fn get(&self, name: &Name) -> anyhow::Result<&Listed> {
        self.all.iter().find(|version| version.name() == name).with_context(|| {
            let names: Vec<_> = self.all.iter().map(|version| version.name().as_str()).collect();
            format!("there is no version `{name}`; use one of: {}", names.join(", "))
        })
    }

    /// A stored split, in the names that the versions have now.
    pub fn resolved(&self, stored: &Split) -> Split {
        let folder = self.folder().map(|pool| &pool.service.id.version);
        stored.mapped(|name| if self.record.has(name) { Some(name.clone()) } else { folder.cloned() })
    }

    pub fn split(&self) -> Split {
        match (&self.record.split, self.folder()) {
            (Some(stored), _) => self.resolved(stored),
            (None, Some(pool)) => Split::of(Shares::all_to(pool.service.id.version.clone())),
            (None, None) => Split::default(),
        }
    }

    pub fn with_traffic(&self) -> Vec<Listed> {
        let split = self.split();
        self.all.iter().filter(|version| split.has(version.name())).cloned().collect()
    }

    pub fn duties(&self) -> Vec<(Arc<Version>, VersionRole)> {
        let serving = self.with_traffic();
        let duty = |version: &Listed| match () {
            () if serving.iter().any(|other| other.name() == version.name()) => VersionRole::Traffic,
            () if would_collide(serving.iter().chain([version]).map(|version| &*version.pool.service)) => {
                VersionRole::Barred
            }
            () => VersionRole::Addressed,
        };
        self.all.iter().map(|version| (version.pool.clone(), duty(version))).collect()
    }

    /// Names and `internal` belong to the service, so the project's files still decide them after a deploy.
    pub fn offer(&self) -> Option<(Offer, Vec<Arc<Version>>)> {
        let (split, mut pools) =
            (self.split(), self.all.iter().map(|version| version.pool.clone()).collect::<Vec<_>>());
        let share = |index: &usize| split.shares.of(&pools[*index].service.id.version);
        let lead = (0..pools.len()).max_by(|a, b| share(a).total_cmp(&share(b)))?;
        pools[..=lead].rotate_right(1);
        let (own, lead) = (&self.folder().unwrap_or(&pools[0]).service, &pools[0].service);
        let hosts =
            own.hosts.iter().chain(lead.hosts.iter().filter(|host| !own.hosts.contains(host))).cloned().collect();
        let versions = pools.iter().map(|pool| pool.service.clone()).collect();
        Some((Offer { versions, hosts, internal: own.internal || lead.internal, split }, pools))
    }
}

/// Whether these may not run at once. That a service has no data yet says nothing, since its next request may write some.
pub(super) fn would_collide<'a>(mut together: impl Iterator<Item = &'a Service> + Clone) -> bool {
    together.clone().count() > 1 && together.any(|service| service.exclusive)
}
