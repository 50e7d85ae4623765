//! Deleting versions, by command and by age.

use anyhow::{bail, ensure};

use super::versions::{Listed, Versions};
use super::{Fleet, Report, folders, on_disk};
use crate::config::{Name, VersionId};
use crate::data::Homes;
use crate::engine::VersionRole;
use crate::version::Overrides;

impl Fleet {
    /// With `force`, what the app wrote in its own copy goes too.
    pub async fn delete(&self, id: VersionId, force: bool) -> anyhow::Result<Report> {
        self.versions(&id.service)?;
        let (turn, versions) = self.take_turn(&id.service).await;
        let version = versions.get(&id.version)?.clone();
        ensure!(version.sealed.is_some(), "{id} is the project's own folder; take it out of the files, and reload");
        ensure!(
            versions.all.len() == 1 || !versions.split().has(&id.version),
            "{id} has traffic; move that with `idlewake traffic` first"
        );
        if !force && let Some(found) = self.own_data(&versions, &version).await? {
            bail!("{found}; save what you need of that, and add --force");
        }
        self.withdraw(&versions, &version, force).await?;
        drop(turn);
        // The version is gone for good by now, so what is left to fail is no failure of the command.
        let mut report = vec![format!("{id} is deleted")];
        if let Err(error) = self.clear_away(&versions, &version, force).await {
            report.push(format!("warning: {error:#}"));
        }
        Ok(report)
    }

    /// Deletes the oldest of the versions beyond `keep_versions`.
    pub(super) async fn prune(&self, service: &Name) -> Report {
        let (_turn, mut versions) = self.take_turn(service).await;
        let (split, mut report) = (versions.split(), Report::new());
        let spare = versions.all.iter().rev().filter(|version| version.sealed.is_some() && !split.has(version.name()));
        for version in spare.skip(self.project().keep_versions).cloned().collect::<Vec<_>>() {
            let id = &version.pool.service.id;
            let is_fallback = versions.record.earlier_splits.last().is_some_and(|split| split.has(&id.version));
            if is_fallback || version.pool.pool.load().instances > 0 {
                continue;
            }
            let attempt = async {
                if let Some(found) = self.own_data(&versions, &version).await? {
                    return Ok(format!("note: {found}, so it is not pruned"));
                }
                self.withdraw(&versions, &version, false).await?;
                let before = std::mem::replace(&mut versions, self.versions(service)?);
                self.clear_away(&before, &version, false).await.map(|()| format!("{id} is pruned"))
            };
            report.push(
                attempt.await.unwrap_or_else(|error: anyhow::Error| format!("warning: cannot prune {id}: {error:#}")),
            );
        }
        report
    }

    async fn own_data(&self, versions: &Versions, version: &Listed) -> anyhow::Result<Option<String>> {
        let places = self.places.clone();
        let homes = versions.record.homes.clone();
        let folder = folders::folder_of(&places, &versions.record, version);
        on_disk(move || folder.own_data(&places, &homes)).await
    }

    /// Marks the copy first, so that the next start removes it if a kill follows. A copy in which an app may still write
    /// gets no mark, unless by `force`: it is better left behind than lost.
    async fn withdraw(&self, versions: &Versions, version: &Listed, force: bool) -> anyhow::Result<()> {
        let (pool, id, duty) = (&version.pool, &version.pool.service.id, version.pool.commands.role());
        let is_idle = pool.pool.load().instances == 0;
        if is_idle {
            pool.commands.set_role(VersionRole::Barred).await;
        }
        if force || (is_idle && matches!(self.own_data(versions, version).await, Ok(None))) {
            let (places, id) = (self.places.clone(), id.clone());
            // A full disk has no room for the mark.
            let _ = on_disk(move || Ok(places.mark_unfinished(&id)?)).await;
        }
        let mut rest = versions.clone();
        rest.all.retain(|version| *version.name() != id.version);
        rest.record.forget(&id.version);
        rest.record.split.take_if(|split| split.has(&id.version));
        self.commit(&id.service, rest).await.inspect_err(|_| {
            self.places.keep(id);
            drop(pool.commands.set_role(duty));
        })
    }

    /// `versions` are as they were before `version` was withdrawn.
    async fn clear_away(&self, versions: &Versions, version: &Listed, force: bool) -> anyhow::Result<()> {
        let id = &version.pool.service.id;
        version.pool.commands.set_role(VersionRole::Closed).await;
        self.store_overrides(id, Overrides::default()).await?;
        // An app may write as it ends.
        if !force && let Some(found) = self.own_data(versions, version).await? {
            bail!("{id} is gone, but its files are kept: {found}");
        }
        self.remove_files(id, versions.record.homes.clone()).await
    }

    pub(super) async fn remove_files(&self, id: &VersionId, homes: Homes) -> anyhow::Result<()> {
        let (places, id) = (self.places.clone(), id.clone());
        on_disk(move || places.remove_version(&id, &homes)).await
    }
}
