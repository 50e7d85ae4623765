//! The services that a proxy runs, and every change to them: deploys, splits, rollbacks, reloads.
//!
//! A change is prepared and tried beside what is running. It takes effect in one step: a write to the database, and then a
//! new lineup. So a failure changes nothing, and a proxy that is killed comes back on one side of that step or the other.

mod change;
mod folders;
mod handover;
mod overrides;
mod record;
mod release;
mod reload;
mod removal;
mod restore;
mod settings;
mod source;
mod switch;
mod traffic;
mod versions;
mod watch;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use parking_lot::Mutex;

pub use release::Deployment;
pub use traffic::TrafficChange;

use crate::build::Builder;
use crate::config::{Name, Project, Protection, Service, closest};
use crate::data::{self, Places};
use crate::engine::VersionRole;
use crate::routing::Router;
use crate::store::{Row, Table};
use crate::supervisor::VersionSetup;
use crate::version::{Lineup, Overrides, Registry, Version};
use record::Record;
use settings::Settings;
use versions::{Listed, Versions};

/// The rest of the proxy, as a change needs it.
pub trait Stage: Send + Sync {
    /// Fails if the service could never run here.
    fn equip(&self, project: &Project, service: &Arc<Service>) -> anyhow::Result<VersionSetup>;
    /// Does all that can fail in taking up a project's own settings. Nothing changes until the result is called.
    fn prepare<'a>(&'a self, project: &'a Project) -> anyhow::Result<Box<dyn FnOnce() + Send + 'a>>;
    /// Calls between services go by this, until the next lineup. Clients see nothing of it.
    fn preview(&self, lineup: &Lineup);
    /// Closes the ports that were opened for `uses`, but for those of these services.
    fn keep_ports(&self, used: &HashSet<Name>);
    /// From now on requests go by this.
    fn publish(&self, lineup: &Lineup);
}

/// What a change did, for its operator to read.
pub type Report = Vec<String>;

pub struct Fleet {
    registry: Arc<Registry>,
    builder: Arc<Builder>,
    stage: Arc<dyn Stage>,
    places: Places,
    /// What a reload reads.
    source: Option<PathBuf>,
    project: Mutex<Arc<Project>>,
    services: Mutex<BTreeMap<Name, Versions>>,
    /// As in the database, by version.
    overrides: Mutex<HashMap<String, Overrides>>,
    saving_overrides: tokio::sync::Mutex<()>,
    reloading: tokio::sync::Mutex<()>,
}

impl Fleet {
    /// Serves the project's services, and the versions that were deployed before. `state_folder` has its links resolved.
    pub fn start(
        registry: Arc<Registry>,
        builder: Arc<Builder>,
        stage: Arc<dyn Stage>,
        state_folder: PathBuf,
        source: Option<PathBuf>,
    ) -> anyhow::Result<Arc<Self>> {
        let project = registry.lineup().project.clone();
        stage.prepare(&project)?();
        let fleet = Arc::new(Self {
            places: Places { state: state_folder, project: project.folder.clone() },
            overrides: registry.project.database.documents(Table::Overrides)?.into(),
            project: project.clone().into(),
            services: Mutex::default(),
            saving_overrides: Default::default(),
            reloading: Default::default(),
            registry,
            builder,
            stage,
            source,
        });
        let mut services = BTreeMap::new();
        let mut stored = fleet.registry.project.database.documents::<Settings>(Table::Settings)?;
        let mut rows = Vec::new();
        for (name, record) in fleet.registry.project.database.documents::<Record>(Table::Services)? {
            let settings = stored.remove(&name).unwrap_or_default();
            let name: Name = name.parse()?;
            let versions = fleet.restore(&name, record, settings.clone())?;
            if !versions.record.versions.is_empty() && versions.settings != settings {
                rows.push(versions.settings_row(&name)?);
            }
            services.insert(name, versions);
        }
        // A full disk must not keep the proxy down, and the next start works the same settings out again.
        if let Err(error) = fleet.registry.project.database.write_now(&rows) {
            tracing::warn!("{error:#}");
        }
        folders::sweep(&fleet.places, |service| services.get(service).map(|versions| &versions.record));
        for service in &project.services {
            let versions = services.entry(service.id.service.clone()).or_default();
            versions.check_folder_name(service)?;
            versions.settings.set_protection(Protection::of(service), None);
            let pool = fleet.new_pool(service.clone(), None, fleet.stored_overrides(&service.id))?;
            fleet.remember_later(&pool);
            versions.set_folder(Some(pool));
        }
        let names: Vec<_> = services.keys().cloned().collect();
        *fleet.services.lock() = services;
        fleet.publish(&names);
        fleet.registry.lineup().all().for_each(|pool| fleet.builder.provide(pool));
        names.iter().for_each(|name| fleet.see_migration_through(name));
        Ok(fleet)
    }

    /// Serves a command that another process runs for us, until [`Self::dismiss`].
    pub fn host(
        &self,
        service: Arc<Service>,
        launcher: Arc<dyn crate::launcher::Launcher>,
    ) -> anyhow::Result<Arc<Version>> {
        let name = service.id.service.clone();
        if let Some(other) = self.registry.lineup().versions_of(&name).first() {
            bail!("`{name}` is already running, in {}; choose another --name", other.service.folder.display());
        }
        let equipment = VersionSetup { launcher, ..self.stage.equip(&self.project(), &service)? };
        let pool = self.registry.add(service, None, Overrides::default(), equipment)?;
        let mut versions = Versions::default();
        versions.settings.set_protection(Protection::of(&pool.service), None);
        versions.set_folder(Some(pool.clone()));
        self.services.lock().insert(name.clone(), versions);
        self.publish(&[name]);
        self.builder.provide(&pool);
        Ok(pool)
    }

    pub fn dismiss(&self, pool: &Arc<Version>) {
        self.services.lock().remove(&pool.service.id.service);
        self.publish(&[]);
        drop(pool.commands.set_role(VersionRole::Closed));
    }

    fn project(&self) -> Arc<Project> {
        self.project.lock().clone()
    }

    /// As they stand. Only the holder of their turn can count on that to last.
    fn versions(&self, service: &Name) -> anyhow::Result<Versions> {
        let services = self.services.lock();
        let known = || services.iter().filter(|(_, versions)| !versions.all.is_empty());
        services.get(service).filter(|versions| !versions.all.is_empty()).cloned().with_context(|| {
            match closest(service.as_str(), known().map(|(name, _)| name.as_str())) {
                Some(meant) => format!("there is no service `{service}`; did you mean `{meant}`?"),
                None => format!("there is no service `{service}`; `idlewake status` lists what there is"),
            }
        })
    }

    /// Waits until no other change to the service is being tried. Nobody holds a turn through a build.
    async fn take_turn(&self, service: &Name) -> (tokio::sync::OwnedMutexGuard<()>, Versions) {
        let turn = self.services.lock().entry(service.clone()).or_default().turn.clone();
        let guard = turn.lock_owned().await;
        (guard, self.services.lock().entry(service.clone()).or_default().clone())
    }

    fn new_pool(
        &self,
        service: Arc<Service>,
        deployed: Option<jiff::Timestamp>,
        overrides: Overrides,
    ) -> anyhow::Result<Arc<Version>> {
        let equipment = self.stage.equip(&self.project(), &service)?;
        self.registry.add(service, deployed, overrides, equipment)
    }

    /// A version whose copy is gone or unreadable is kept as one that cannot run, so that the rest are served.
    fn restore(&self, name: &Name, record: Record, mut settings: Settings) -> anyhow::Result<Versions> {
        restore::update_protection(&mut settings, &self.project(), name, &record, &self.places);
        let mut all = Vec::new();
        for deployed in &record.versions {
            let id = deployed.id(name);
            let root = self.places.copy(&id);
            let open = |service| self.new_pool(Arc::new(service), Some(deployed.time), self.stored_overrides(&id));
            let mut read = || {
                ensure!(root.is_dir(), "its copy {} is missing", root.display());
                if !settings.versions.contains_key(&id.version) {
                    restore::import(&mut settings, &id, deployed, &root)?;
                }
                let folder: PathBuf = root.join(&deployed.folder).components().collect();
                data::link_where_free(&self.places, &record.homes, &folder)?;
                restore::service(&settings, &id, &folder)
            };
            let pool = read().and_then(open).or_else(|error| {
                tracing::warn!("{id} cannot run: {error:#}");
                let stand_in = Service::unreadable(id.clone(), &root.join(&deployed.file), format!("{error:#}"))?;
                open(settings.protection_of(&id.version).apply_to(&stand_in))
            })?;
            all.push(Listed { pool, sealed: Some(deployed.sealed) });
        }
        for note in settings.notes(name) {
            tracing::info!("{note}");
        }
        Ok(Versions { record, settings, all, ..Versions::default() })
    }

    /// The one step in which a change to one service takes effect. The caller has the service's turn.
    async fn commit(&self, name: &Name, mut versions: Versions) -> anyhow::Result<()> {
        versions.settings.versions.retain(|version, _| versions.record.has(version));
        if versions.record.versions.is_empty() {
            versions.settings.origin = None;
        }
        let record = Row::new(Table::Services, name.to_string(), Some(&versions.record))?;
        self.registry.project.database.write(vec![record, versions.settings_row(name)?]).await?;
        self.services.lock().insert(name.clone(), versions);
        self.publish(std::slice::from_ref(name));
        Ok(())
    }

    /// After a change that has failed.
    fn close_unused_ports(&self) {
        let mut pools = self.registry.versions();
        pools.retain(|pool| pool.commands.role() != VersionRole::Closed || pool.pool.load().in_flight > 0);
        self.stage.keep_ports(&pools.iter().flat_map(|pool| pool.service.uses.clone()).collect());
    }

    /// A version can take requests before any are routed to it, and gives them up only once none are.
    fn publish(&self, changed: &[Name]) {
        let (project, services) = (self.project(), self.services.lock());
        let changed = changed.iter().filter_map(|name| services.get(name));
        let (gaining, others): (Vec<_>, Vec<_>) =
            changed.flat_map(Versions::duties).partition(|(_, duty)| *duty == VersionRole::Traffic);

        let lineup = Arc::new(lineup_of(&project, &services));

        gaining.iter().for_each(|(pool, duty)| drop(pool.commands.set_role(*duty)));
        self.registry.set_lineup(lineup.clone());
        self.stage.publish(&lineup);
        others.iter().for_each(|(pool, duty)| drop(pool.commands.set_role(*duty)));
    }
}

/// The project's services come first, in its order.
fn lineup_of(project: &Arc<Project>, services: &BTreeMap<Name, Versions>) -> Lineup {
    let place: HashMap<_, _> =
        project.services.iter().enumerate().map(|(index, service)| (&service.id.service, index)).collect();
    let mut ordered: Vec<_> = services.iter().collect();
    ordered.sort_by_key(|(name, _)| place.get(name).copied().unwrap_or(usize::MAX));
    let (offers, pools) = ordered.into_iter().filter_map(|(_, versions)| versions.offer()).unzip();
    Lineup { router: Router::new(project, offers).into(), project: project.clone(), versions: pools }
}

/// Off the control thread, where starts and deadlines would wait for it.
async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
