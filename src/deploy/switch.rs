//! Giving a service's traffic to other versions, with none of its data left behind.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::handover::Handover;
use super::source::Source;
use super::versions::Versions;
use super::{Fleet, Report, folders, on_disk};
use crate::config::{Name, Service, is_named, is_part_of};
use crate::data::{self, Changes, Homes, Transfer};
use crate::telemetry::Kind;

/// The step that a deploy, a rollback and a change of traffic have in common.
pub(super) struct Switch<'a> {
    pub service: &'a Name,
    pub before: &'a Versions,
    pub after: Versions,
    pub handover: Handover,
    /// The files whose `persist` and `per_version` count.
    pub source: Option<&'a Source>,
    /// When the command began.
    pub began: Timestamp,
    /// Go on even if data is left behind.
    pub force: bool,
}

impl Fleet {
    /// The caller has the service's turn.
    pub(super) async fn switch(self: &Arc<Self>, switch: Switch<'_>) -> anyhow::Result<Report> {
        let Switch { service, before, mut after, handover, source, began, force } = switch;
        let transfer = Arc::new(self.plan_transfer(service, before, &after, source).await);
        let checked = on_disk(|| Ok(data::dividing_time())).await?;
        let check = async |since| {
            let transfer = transfer.clone();
            on_disk(move || if force { Ok(()) } else { transfer.check(since) }).await
        };
        check(None).await?;
        let looked_at = transfer.clone();
        let must_end_first = on_disk(move || Ok(looked_at.is_saving_by_rename(began))).await?;
        let ends_first = handover.ends_leaving_first(must_end_first);

        let changes = Arc::new(Mutex::new(Changes::default()));
        // The leaving versions go on writing, until they have ended or the traffic has moved.
        let prepare = async {
            if ends_first {
                check(Some(checked)).await?;
            }
            let (transfer, changes) = (transfer.clone(), changes.clone());
            on_disk(move || transfer.prepare(ends_first, &mut changes.lock())).await
        };
        let mut report = new_homes(&transfer);
        note_folder_traffic(before, &mut after, checked);
        let commit = async {
            if !ends_first {
                check(Some(checked)).await?;
            }
            self.commit(service, after).await
        };
        let outcome = handover.run_in_turn(ends_first, prepare, commit).await;

        let changes = std::mem::take(&mut *changes.lock());
        if let Err(error) = outcome {
            self.undo(service, changes).await;
            return Err(error);
        }
        report.extend(on_disk(move || Ok(changes.finish())).await?);
        self.see_leaving_out(service, before, transfer, checked);
        Ok(report)
    }

    /// The homes that there are, and one for each path that is new under the service's `persist`.
    pub(super) async fn find_homes(
        &self,
        service: &Arc<Service>,
        versions: &Versions,
        changes: &mut Changes,
    ) -> anyhow::Result<Homes> {
        let places = self.places.clone();
        let service = service.clone();
        let homes = versions.record.homes.clone();
        let holders = folders::possible_holders(&places, versions);
        let mut made = std::mem::take(changes);
        let find = move || Ok((data::find_homes(&places, &service, homes, &holders, &mut made), made));
        let (homes, made) = on_disk(find).await?;
        *changes = made;
        homes
    }

    pub(super) async fn undo(&self, service: &Name, changes: Changes) {
        let places = self.places.clone();
        let in_use = self.versions(service).map(|versions| versions.record.homes).unwrap_or_default();
        let _ = tokio::task::spawn_blocking(move || changes.undo(&places, &in_use)).await;
    }

    /// The files that describe a service now, which may have been edited since the last reload.
    pub(super) async fn current_source(&self, service: &Name, versions: &Versions) -> Option<Source> {
        let project = self.project();
        let path = if versions.folder().is_some() { self.source.clone() } else { versions.settings.origin.clone() }?;
        let name = service.clone();
        // A rollback may be an emergency, and must not wait for a bad file to be corrected.
        on_disk(move || Source::read(&std::path::absolute(path)?, &name, &project)).await.ok()
    }

    pub(super) async fn plan_transfer(
        &self,
        service: &Name,
        before: &Versions,
        after: &Versions,
        source: Option<&Source>,
    ) -> Transfer {
        let with_traffic = folders::with_traffic(&self.places, after);
        let shares = after.split().shares;
        let mut successors = with_traffic.clone();
        successors.retain(|version| shares.of(&version.service.id.version) > 0.0);
        let serving = folders::with_traffic(&self.places, before);

        let mut sources = Vec::from_iter(source.cloned());
        let mut foreign = Vec::new();
        let mut neighbours = Vec::new();
        if let Some(served) = serving.iter().find(|version| version.copied.is_none()) {
            sources.extend(self.current_source(service, before).await);
            foreign = self.foreign_paths(service, &served.folder, &sources);
            for other in self.project().services.iter().filter(|other| other.id.service != *service) {
                if served.folder.starts_with(&other.folder) {
                    neighbours.push(other.id.clone());
                }
            }
        }
        let is_foreign = move |path: &Path| {
            foreign.iter().any(|foreign| is_part_of(path, foreign))
                || ["cron", "dispatch"].iter().any(|stem| is_named(path, stem))
                || sources.iter().any(|source| source.leaves_out(path))
        };
        let described = source.map(|source| &source.service).or(serving.first().map(|version| &version.service));
        Transfer {
            places: self.places.clone(),
            homes_before: before.record.homes.clone(),
            homes: after.record.homes.clone(),
            declared: described.map(|service| service.data.clone()).unwrap_or_default(),
            settings_file: source.map(file_for_persist),
            is_foreign: Box::new(is_foreign),
            folder_idle: before.record.folder_idle.clone(),
            serving,
            with_traffic,
            successors,
            neighbours,
        }
    }

    /// What may lie in the served `folder` and is not the service's data: state, settings, other services' own files,
    /// and checkouts that were deployed from there.
    fn foreign_paths(&self, service: &Name, folder: &Path, sources: &[Source]) -> Vec<PathBuf> {
        let project = self.project();
        let mut paths = vec![self.places.state.clone()];
        paths.extend(project.file.clone());
        for source in sources {
            paths.push(source.root.clone());
            paths.extend(source.service.setting_files.iter().cloned());
        }
        for other in &project.services {
            paths.extend(other.setting_files.iter().cloned());
            if other.id.service != *service {
                paths.push(other.folder.clone());
                paths.extend(other.data.per_version.iter().map(|path| other.folder.join(path)));
            }
        }
        for versions in self.services.lock().values() {
            paths.extend(versions.record.versions.iter().filter_map(|deployed| deployed.origin.clone()));
        }
        paths.retain(|path| !folder.starts_with(path));
        paths
    }

    /// Requests may still be running on the versions that have just lost their traffic. Once those have ended, this
    /// brings home what they saved, and warns of anything else that they wrote `since` the last check.
    pub(super) fn see_leaving_out(
        self: &Arc<Self>,
        service: &Name,
        before: &Versions,
        transfer: Arc<Transfer>,
        since: Timestamp,
    ) {
        let split = self.versions(service).map(|versions| versions.split()).unwrap_or_default();
        let mut leaving = before.with_traffic();
        leaving.retain(|version| !split.has(version.name()));
        if leaving.is_empty() || split.migration.is_some() {
            return;
        }
        let departures: Vec<_> =
            leaving.iter().map(|version| version.pool.commands.set_role(version.pool.commands.role())).collect();
        let (fleet, service) = (self.clone(), service.clone());
        tokio::spawn(async move {
            for gone in departures {
                gone.await;
            }
            let (_turn, versions) = fleet.take_turn(&service).await;
            if leaving.iter().any(|version| versions.split().has(version.name())) {
                return;
            }
            if let Err(error) = on_disk(move || transfer.settle(since)).await {
                let warning = format!("warning: it wrote as its last requests ended, and {error:#}");
                tracing::warn!("{}: {warning}", leaving[0].pool.service.id);
                leaving[0].pool.note(Kind::Release, &warning);
            }
        });
    }
}

/// Keeps the record of when the served folder had no traffic.
pub(super) fn note_folder_traffic(before: &Versions, after: &mut Versions, now: Timestamp) {
    let is_served = |versions: &Versions| versions.with_traffic().iter().any(|version| version.sealed.is_none());
    match (is_served(before), is_served(after)) {
        (true, false) => after.record.folder_left = Some(now),
        (false, true) => after.record.end_folder_idle(now),
        _ => {}
    }
}

/// A list in the project file takes the place of the service file's.
fn file_for_persist(source: &Source) -> PathBuf {
    if source.service.is_overlaid { source.root.join(&source.file) } else { source.service.place.file.to_path_buf() }
}

fn new_homes(transfer: &Transfer) -> Report {
    let new = transfer.homes.iter().filter(|(path, _)| !transfer.homes_before.contains_key(*path));
    new.map(|(path, home)| {
        format!("all versions share {}, which is {}", path.display(), transfer.places.of(home).display())
    })
    .collect()
}
