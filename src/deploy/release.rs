//! A deploy: from a folder to a new version.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::files::{self, Survey};
use super::handover::{Handover, Standard};
use super::record::{Deployed, Homes};
use super::source::Source;
use super::traffic::{COLLISION, planned};
use super::versions::{Version, Versions, would_collide};
use super::{Fleet, Report, on_disk};
use crate::config::{Name, Project, Service, VersionId};
use crate::driver::{Overrides, Pool, Unavailable};
use crate::engine::Duty;
use crate::routing::Shares;
use crate::telemetry::Kind;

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
}

#[derive(Clone, Copy, PartialEq)]
enum Promotion {
    Never,
    AtOnce,
    Over(Duration),
}

impl Fleet {
    pub async fn deploy(self: &Arc<Self>, deployment: Deployment) -> anyhow::Result<Report> {
        let Deployment { path, service: name, version, no_promote, over_s } = deployment;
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
        self.vet(&source.service, &versions, promotion != Promotion::AtOnce)?;
        let id = self.name_version(&name, version, &versions)?;

        // A deploy that was cut short may have left a build under this name.
        self.remove_files(&id, Homes::new()).await?;

        let mut new = None;
        let result = self.release(&id, &source, &versions, promotion, &mut new).await;
        if result.is_err() {
            if let Some(pool) = new {
                pool.note(Kind::Release, "the deploy failed, and nothing has changed");
                pool.set_duty(Duty::Closed).await;
            }
            if let Err(error) = self.remove_files(&id, Homes::new()).await {
                tracing::warn!("{error:#}");
            }
        }
        let mut report = result?;
        report.extend(self.prune(&name).await);
        Ok(report)
    }

    fn vet(&self, service: &Arc<Service>, versions: &Versions, runs_beside: bool) -> anyhow::Result<()> {
        self.stage.equip(&self.project(), service)?;
        let lineup = self.context.lineup();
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

    /// `new` is given the pool, once there is one.
    async fn release(
        self: &Arc<Self>,
        id: &VersionId,
        source: &Source,
        versions: &Versions,
        promotion: Promotion,
        new: &mut Option<Arc<Pool>>,
    ) -> anyhow::Result<Report> {
        let survey = |versions: &Versions| Survey {
            places: self.places.clone(),
            source: source.clone(),
            versions: versions.clone(),
        };
        let (early, time, copy_id) = (survey(versions), Timestamp::now(), id.clone());
        let (service, homes) = on_disk(move || {
            early.refuse_stranded_data()?;
            let Survey { places, source, .. } = &early;
            let root = files::copy(places, source, &copy_id)?;
            let homes = early.find_homes()?;
            files::link(places, &homes, &root.join(&source.folder), None)?;
            let service = Project::load_service(&root.join(&source.file), &copy_id.service)
                .context("the copy cannot be read; does .gcloudignore leave out a file that it needs?")?;
            Ok((Service { id: copy_id, ..service }, homes))
        })
        .await?;

        let count = versions.offer().and_then(|(_, pools)| pools[0].overrides().count);
        let pool =
            new.insert(self.new_pool(service.into(), Some(time), Overrides { is_stopped: false, count })?).clone();
        pool.note(Kind::Release, &format!("deploying {}", source.root.display()));
        self.builder.provide(&pool);
        match pool.built().await {
            Ok(_) | Err(Unavailable::OnlyStatic) => {}
            Err(cause) => bail!("{id} cannot run: {cause}"),
        }
        let (places, built) = (self.places.clone(), id.clone());
        let sealed = on_disk(move || {
            files::flush(&places.copy(&built))?;
            places.time_of_sealing(&built)
        })
        .await?;

        let (_turn, before) = self.take_turn(&id.service).await;
        ensure!(before.get(&id.version).is_err(), "a reload has taken the name {id} meanwhile");
        let mut after = before.clone();
        after.all.push(Version { pool: pool.clone(), sealed: Some(sealed) });
        let record = &mut after.record;
        record.versions.push(Deployed {
            name: id.version.clone(),
            time,
            sealed,
            file: source.file.clone(),
            folder: source.folder.clone(),
        });
        record.last_number = record.last_number.max(number(&id.version).unwrap_or(0));
        record.homes = homes;
        if promotion != Promotion::Never {
            let over = if let Promotion::Over(time) = promotion { Some(time) } else { None };
            record.remember(before.split());
            record.split = Some(planned(&before.split(), Shares::all_to(id.version.clone()), None, over));
        }
        let mut report = Report::from_iter(
            after.record.homes.iter().filter(|(path, _)| !before.record.homes.contains_key(*path)).map(
                |(path, home)| {
                    format!("all versions share {}, which is {}", path.display(), self.places.of(home).display())
                },
            ),
        );

        let (serving, staying) = (before.with_traffic(), after.split());
        let leaving = serving.iter().filter(|version| !staying.has(version.name()));
        let share = if promotion == Promotion::AtOnce { 1.0 } else { 0.0 };
        let handover = Handover {
            leaving: leaving.map(|version| version.pool.clone()).collect(),
            serving: serving.iter().map(|version| version.pool.clone()).collect(),
            coming: vec![(pool.clone(), share)],
            standard: Standard::Sound,
        };
        // The old version has gone on writing during the build.
        let (late, linked) = (survey(&before), after.clone());
        let prepare = on_disk(move || {
            late.refuse_stranded_data()?;
            files::mend(&late.places, &late.versions)?;
            linked
                .with_traffic()
                .iter()
                .try_for_each(|version| files::link_version(&late.places, &linked.record.homes, version))
        });
        let commit = async {
            self.remember(&pool).await?;
            self.commit(&id.service, after).await
        };
        handover.run(prepare, commit).await?;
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
