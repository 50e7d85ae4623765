//! A deploy: from a folder to a new version.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use serde::{Deserialize, Serialize};

use super::handover::{Handover, Standard};
use super::record::Deployed;
use super::source::Source;
use super::switch::Switch;
use super::traffic::{COLLISION, planned};
use super::versions::{Listed, Versions, would_collide};
use super::{Fleet, Report, on_disk};
use crate::config::{Name, Service, VersionId};
use crate::data::{self, Changes, Homes, Original};
use crate::engine::VersionRole;
use crate::routing::Shares;
use crate::telemetry::Kind;
use crate::version::{Overrides, Unavailable, Version};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deployment {
    /// What `serve` would take. Absolute.
    pub path: PathBuf,
    pub service: Name,
    pub version: Option<Name>,
    #[serde(default)]
    pub no_promote: bool,
    /// Move the traffic gradually, over this many seconds.
    pub over_s: Option<f64>,
    /// Go on even if data is left behind, or the copy depends on its source.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Promotion {
    Never,
    AtOnce,
    Over(Duration),
}

/// What a deploy has been asked to do.
struct Release {
    id: VersionId,
    source: Source,
    promotion: Promotion,
    force: bool,
}

/// What a deploy has made so far, beside its copy and its build.
#[derive(Default)]
struct Made {
    pool: Option<Arc<Version>>,
    homes: Changes,
}

impl Fleet {
    pub async fn deploy(self: &Arc<Self>, deployment: Deployment) -> anyhow::Result<Report> {
        let Deployment { path, service: name, version, no_promote, over_s, force } = deployment;
        let promotion = match (no_promote, super::traffic::period(over_s)?) {
            (true, Some(_)) => bail!("a version that is not promoted has no traffic to move gradually"),
            (true, None) => Promotion::Never,
            (false, over) => over.map_or(Promotion::AtOnce, Promotion::Over),
        };
        let deploying = self.services.lock().entry(name.clone()).or_default().deploying.clone();
        let _deploying =
            deploying.try_lock().ok().with_context(|| format!("another deploy of `{name}` is under way"))?;
        let (served, wanted) = (self.project(), name.clone());
        let source = on_disk(move || Source::read(&path, &wanted, &served)).await?;
        let versions = self.take_turn(&name).await.1;
        let source = source.joining(&versions.settings, promotion != Promotion::Never);
        let id = self.name_version(&name, version, &versions)?;

        // A deploy that was cut short may have left a build under this name.
        self.remove_files(&id, Homes::new()).await?;

        self.vet(&source.service, &versions, promotion != Promotion::AtOnce)
            .inspect_err(|_| self.close_unused_ports())?;
        let release = Release { id, source, promotion, force };
        let had_data_folder = self.places.data(&name).exists();
        let mut made = Made::default();
        let mut report = match self.release(&release, &versions, &mut made).await {
            Ok(report) => report,
            Err(error) => {
                self.clear_failed_deploy(&release.id, made, had_data_folder).await;
                return Err(error);
            }
        };
        report.extend(self.spread_gates(&release.source).await);
        report.extend(self.prune(&name).await);
        Ok(report)
    }

    /// Takes away all that a failed deploy has made.
    async fn clear_failed_deploy(&self, id: &VersionId, made: Made, had_data_folder: bool) {
        if let Some(pool) = made.pool {
            pool.note(Kind::Release, "the deploy failed, and nothing has changed");
            pool.commands.set_role(VersionRole::Closed).await;
        }
        self.close_unused_ports();
        self.undo(&id.service, made.homes).await;
        let mut outcomes = vec![self.remove_files(id, Homes::new()).await];
        outcomes.push(self.store_overrides(id, Overrides::default()).await);
        // With no version left, whatever is in a new `DATA_DIR` is the failed one's.
        if !had_data_folder && self.versions(&id.service).is_err() {
            let (places, service) = (self.places.clone(), id.service.clone());
            outcomes.push(on_disk(move || places.remove_data(&service)).await);
        }
        for error in outcomes.into_iter().filter_map(Result::err) {
            tracing::warn!("{error:#}");
        }
    }

    fn vet(&self, service: &Arc<Service>, versions: &Versions, runs_beside: bool) -> anyhow::Result<()> {
        self.stage.equip(&self.project(), service)?;
        let lineup = self.registry.lineup();
        for other in lineup.router.offers().iter().filter(|offer| *offer.name() != service.id.service) {
            if let Some(host) = service.hosts.iter().find(|host| other.hosts.contains(host)) {
                bail!(service.place.problem(
                    format!("host `{host}` belongs to service `{}`", other.name()),
                    "give each service its own `hosts`"
                ));
            }
        }
        let serving = versions.with_traffic();
        let together = serving.iter().map(|version| &*version.pool.service).chain([&**service]);
        ensure!(!runs_beside || !would_collide(together), COLLISION);
        Ok(())
    }

    fn name_version(&self, service: &Name, wanted: Option<Name>, versions: &Versions) -> anyhow::Result<VersionId> {
        let id = |version| VersionId { service: service.clone(), version };
        let is_free = |id: &VersionId| versions.get(&id.version).is_err() && !self.places.copy(id).exists();
        let Some(wanted) = wanted.map(id) else {
            let last = versions.all.iter().filter_map(|version| number(version.name())).max().unwrap_or(0);
            let numbers = last.max(versions.record.last_number).max(1)..u32::MAX;
            let names = numbers.filter_map(|last| format!("v{}", last + 1).parse().ok());
            return names.map(id).find(is_free).context("no number is left; give a --version");
        };
        ensure!(
            is_free(&wanted),
            "{wanted} exists, and a version never changes; choose another name, or delete that one"
        );
        Ok(wanted)
    }

    /// Makes the version's copy, with its links to the `homes`. Returns its service, and notes for the operator.
    async fn copy(&self, release: &Release, homes: Homes) -> anyhow::Result<(Service, Report)> {
        let places = self.places.clone();
        let source = release.source.clone();
        let id = release.id.clone();
        let force = release.force;
        on_disk(move || {
            let leaves_out = |path: &std::path::Path| source.leaves_out(path);
            let original =
                Original { service: &source.service, root: &source.root, leaves_out: &leaves_out, homes: &homes };
            let mut notes = data::copy(&places, &original, &id, force)?;
            let root = places.copy(&id);
            let folder: PathBuf = root.join(&source.folder).components().collect();
            data::link_where_free(&places, &homes, &folder)?;
            let service = source
                .deployed_service(&id, &root)
                .context("the copy cannot be read; does .gcloudignore leave out a file that it needs?")?;
            notes.extend(source.note());
            Ok((service, notes))
        })
        .await
    }

    async fn release(
        self: &Arc<Self>,
        release: &Release,
        versions: &Versions,
        made: &mut Made,
    ) -> anyhow::Result<Report> {
        let Release { ref id, ref source, promotion, force } = *release;
        let time = on_disk(|| Ok(data::dividing_time())).await?;
        let mut homes = self.find_homes(&source.service, versions, &mut made.homes).await?;
        let (service, mut report) = self.copy(release, homes.clone()).await?;

        let count = versions.offer().and_then(|(_, pools)| pools[0].commands.overrides().count);
        let pool = made
            .pool
            .insert(self.new_pool(service.into(), Some(time), Overrides { is_stopped: false, count })?)
            .clone();
        pool.note(Kind::Release, &format!("deploying {}", source.root.display()));
        self.builder.provide(&pool);
        match pool.build.wait().await {
            Ok(_) | Err(Unavailable::OnlyStatic) => {}
            Err(cause) => bail!("{id} cannot run: {cause}"),
        }
        let (places, built) = (self.places.clone(), id.clone());
        let sealed = on_disk(move || {
            data::flush(&places.copy(&built))?;
            places.time_of_sealing(&built)
        })
        .await?;

        let (_turn, before) = self.take_turn(&id.service).await;
        ensure!(before.get(&id.version).is_err(), "a reload has taken the name {id} meanwhile");
        let mut after = before.clone();
        after.all.push(Listed { pool: pool.clone(), sealed: Some(sealed) });
        source.add_to(&mut after.settings, &id.version)?;
        let record = &mut after.record;
        record.versions.push(Deployed {
            name: id.version.clone(),
            time,
            sealed,
            file: source.file.clone(),
            folder: source.folder.clone(),
            origin: Some(source.root.clone()),
        });
        record.last_number = record.last_number.max(number(&id.version).unwrap_or(0));
        // A rollback during the build may have added homes.
        homes.extend(before.record.homes.clone());
        record.homes = homes;
        if promotion != Promotion::Never {
            let over = if let Promotion::Over(time) = promotion { Some(time) } else { None };
            record.remember(before.split());
            record.split = Some(planned(&before.split(), Shares::all_to(id.version.clone()), None, over));
        }

        let (serving, staying) = (before.with_traffic(), after.split());
        let leaving = serving.iter().filter(|version| !staying.has(version.name()));
        let share = if promotion == Promotion::AtOnce { 1.0 } else { 0.0 };
        let handover = Handover {
            leaving: leaving.map(|version| version.pool.clone()).collect(),
            serving: serving.iter().map(|version| version.pool.clone()).collect(),
            coming: vec![(pool.clone(), share)],
            standard: Standard::Sound,
        };
        self.remember(&pool).await?;
        let switch =
            Switch { service: &id.service, before: &before, after, handover, source: Some(source), began: time, force };
        report.extend(self.switch(switch).await?);
        self.places.keep(id);
        self.see_migration_through(&id.service);
        let outcome = match promotion {
            Promotion::AtOnce | Promotion::Over(_) => self.describe_traffic(&id.service),
            Promotion::Never => format!("{id} has no traffic, and is at {}", pool.url()),
        };
        pool.note(Kind::Release, &outcome);
        report.push(outcome);
        Ok(report)
    }
}

fn number(version: &Name) -> Option<u32> {
    version.as_str().strip_prefix('v')?.parse().ok()
}
