//! Reading the project's files again, and replacing only what they change.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, ensure};

use super::change::{Change, Replacement};
use super::handover::Standard;
use super::source::Source;
use super::versions::Versions;
use super::{Fleet, Report, lineup_of, on_disk, restore};
use crate::config::{Name, Project, Protection, Service};
use crate::engine::VersionRole;
use crate::version::{Unavailable, Version};

/// What a reload has read.
struct Files {
    project: Arc<Project>,
    /// The gates and secrets of services that were deployed from elsewhere, with the file that each was read from.
    foreign: BTreeMap<Name, (PathBuf, Protection)>,
    warnings: Report,
}

impl Fleet {
    pub async fn reload(self: &Arc<Self>) -> anyhow::Result<Report> {
        self.renew(&mut HashSet::new(), Standard::Sound).await
    }

    /// The services in `edited` are replaced even if their settings are as before. Success empties that set.
    pub(super) async fn renew(
        self: &Arc<Self>,
        edited: &mut HashSet<Name>,
        standard: Standard,
    ) -> anyhow::Result<Report> {
        let _alone = self.reloading.lock().await;
        let mut change = Change::default();
        let attempt = async {
            let files = self.read_files().await?;
            let adopt = self.stage.prepare(&files.project)?;
            self.plan_folders(&mut change, &files.project, edited)?;
            for replacement in &change.replacements {
                replacement.built().await?;
            }
            self.plan_services(&mut change, &files).await?;
            let outcomes = self.carry_out(&change, &files.project, standard, adopt).await?;
            anyhow::Ok((files.warnings, outcomes))
        };
        let (mut report, outcomes) = match attempt.await {
            Ok(done) => done,
            Err(error) => return Err(self.abandon(&change, error).await.context("nothing has changed")),
        };
        edited.clear();
        for pool in self.registry.lineup().all() {
            pool.failed_change.lock().take();
        }
        if outcomes.is_empty() {
            report.push("reloaded; no service has changed".into());
        }
        report.extend(outcomes);
        report.extend(self.services.lock().iter().flat_map(|(name, versions)| versions.settings.notes(name)));
        Ok(report)
    }

    /// Gives a service's other versions the gates and secrets that a deploy has brought, so that no rollback opens it.
    pub(super) async fn spread_gates(self: &Arc<Self>, source: &Source) -> Report {
        let name = &source.service.id.service;
        let mut report = Report::from_iter(source.note());
        if self.versions(name).is_ok_and(|versions| versions.outdated().is_empty()) {
            return report;
        }
        let _alone = self.reloading.lock().await;
        let mut change = Change::default();
        let attempt = async {
            let project = self.project();
            let (turn, mut versions) = self.take_turn(name).await;
            change.turns.push(turn);
            self.plan_protection(&mut change, &project, &mut versions)?;
            change.services.insert(name.clone(), versions);
            self.carry_out(&change, &project, Standard::Sound, || {}).await
        };
        if let Err(error) = attempt.await {
            let error = self.abandon(&change, error).await;
            report.push(format!("warning: other versions have their old gates and secrets until a reload: {error:#}"));
        }
        report
    }

    async fn read_files(&self) -> anyhow::Result<Files> {
        let source = self.source.clone().context("this proxy has no files to read")?;
        let before = self.project();
        let origin = |(name, versions): (&Name, &Versions)| Some((name.clone(), versions.settings.origin.clone()?));
        let origins: Vec<_> = self.services.lock().iter().filter_map(origin).collect();
        on_disk(move || {
            let project = Arc::new(Project::load(&source)?);
            ensure!(
                project.name == before.name,
                "the project is now called `{}`, and was `{}`; restart the proxy for that",
                project.name,
                before.name
            );
            let news = project.warnings.iter().filter(|warning| !before.warnings.contains(warning));
            let mut warnings: Report = news.map(|warning| format!("warning: {warning}")).collect();
            let mut foreign = BTreeMap::new();
            for (name, origin) in origins {
                match restore::read_origin(&project, &name, Some(&origin)) {
                    Ok(read) => foreign.extend(read.map(|protection| (name, (origin, protection)))),
                    Err(error) => warnings.push(format!("warning: {error:#}")),
                }
            }
            Ok(Files { project, foreign, warnings })
        })
        .await
    }

    /// Plans the versions that are served from the folder, and begins their builds. It takes no turn, as builds are long.
    fn plan_folders(&self, change: &mut Change, project: &Project, edited: &HashSet<Name>) -> anyhow::Result<()> {
        let services = self.services.lock().clone();
        for (name, versions) in &services {
            if versions.folder().is_some() && project.service(name).is_none() {
                change.replacements.push(Replacement {
                    service: name.clone(),
                    old: versions.folder().cloned(),
                    new: None,
                });
            }
        }
        let mut unbuilt = Vec::new();
        for service in &project.services {
            let name = &service.id.service;
            let versions = services.get(name).cloned().unwrap_or_default();
            versions.check_folder_name(service)?;
            let unedited = versions.folder().filter(|_| !edited.contains(name));
            if unedited.is_some_and(|old| is_current(old, service)) {
                continue;
            }
            let equipment = self.stage.equip(project, service)?;
            let overrides = self.stored_overrides(&service.id);
            let new = self.registry.add(service.clone(), None, overrides, equipment)?;
            unbuilt.push((new.clone(), unedited.cloned()));
            change.replacements.push(Replacement {
                service: name.clone(),
                old: versions.folder().cloned(),
                new: Some(new),
            });
        }
        for (new, old) in unbuilt {
            self.provide(&new, old.as_deref());
        }
        Ok(())
    }

    /// Takes the turn of each service that changes, and plans its deployed versions.
    async fn plan_services(&self, change: &mut Change, files: &Files) -> anyhow::Result<()> {
        let folders: BTreeMap<_, _> = change
            .replacements
            .iter()
            .map(|replacement| (replacement.service.clone(), replacement.new.clone()))
            .collect();
        let names: BTreeSet<_> = self.services.lock().keys().chain(folders.keys()).cloned().collect();
        for name in names {
            let (turn, before) = self.take_turn(&name).await;
            let mut after = before.clone();
            if let Some(service) = files.project.service(&name) {
                after.check_folder_name(service)?;
                after.settings.set_protection(Protection::of(service), None);
            } else if let Some((origin, protection)) = files.foreign.get(&name)
                && before.settings.origin.as_ref() == Some(origin)
            {
                after.settings.set_protection(protection.clone(), Some(origin));
            }
            if let Some(new) = folders.get(&name) {
                after.set_folder(new.clone());
            }
            let has_new_pools = self.plan_protection(change, &files.project, &mut after)?;
            if has_new_pools || folders.contains_key(&name) || after.settings != before.settings {
                change.turns.push(turn);
                change.services.insert(name, after);
            }
        }
        Ok(())
    }

    /// Replaces each pool in `versions` whose gates or secrets are not those in its settings. Returns whether any was.
    fn plan_protection(&self, change: &mut Change, project: &Project, versions: &mut Versions) -> anyhow::Result<bool> {
        let outdated = versions.outdated();
        for (index, service) in &outdated {
            let old = versions.all[*index].pool.clone();
            let equipment = self.stage.equip(project, service)?;
            let new = self.registry.add(service.clone(), old.deployed(), old.commands.overrides(), equipment)?;
            if old.commands.role() == VersionRole::Barred {
                drop(new.commands.set_role(VersionRole::Barred));
            }
            self.provide(&new, Some(&old));
            versions.all[*index].pool = new.clone();
            change.replacements.push(Replacement {
                service: service.id.service.clone(),
                old: Some(old),
                new: Some(new),
            });
        }
        Ok(!outdated.is_empty())
    }

    /// A pool that differs from `old` only in gates and secrets runs the same program, with no build.
    fn provide(&self, new: &Arc<Version>, old: Option<&Version>) {
        let same = old.filter(|old| crate::config::differ_only_in_protection(&old.service, &new.service));
        match same.and_then(|same| same.build.program()) {
            Some(program @ (Ok(_) | Err(Unavailable::OnlyStatic))) => new.open(program.clone()),
            _ => self.builder.provide(new),
        }
    }

    /// Tries the change, and commits it. Nothing can fail after the write to the database.
    async fn carry_out(
        self: &Arc<Self>,
        change: &Change,
        project: &Arc<Project>,
        standard: Standard,
        adopt: impl FnOnce(),
    ) -> anyhow::Result<Report> {
        let preview = |ready: &[&Name]| {
            let mut services = self.services.lock().clone();
            services.extend(ready.iter().filter_map(|&name| Some((name.clone(), change.services.get(name)?.clone()))));
            self.stage.preview(&lineup_of(project, &services));
        };
        change.try_out(standard, preview).await?;
        let _no_commands = self.saving_overrides.lock().await;
        let mut rows = Vec::new();
        for (name, versions) in change.services.iter().filter(|(_, versions)| !versions.record.versions.is_empty()) {
            rows.push(versions.settings_row(name)?);
        }
        self.registry.project.database.write(rows).await?;

        adopt();
        *self.project.lock() = project.clone();
        let mut report = Report::new();
        for replacement in &change.replacements {
            report.push(replacement.announce(!change.services[&replacement.service].record.versions.is_empty()));
            let Some(new) = &replacement.new else { continue };
            if let Some(old) = replacement.old.as_ref().filter(|old| old.service.id == new.service.id) {
                new.commands.take_over(old.commands.overrides());
            }
            self.remember_later(new);
        }
        self.services.lock().extend(change.services.clone());
        self.publish(&change.services.keys().cloned().collect::<Vec<_>>());
        for old in change.replacements.iter().filter_map(|replacement| replacement.old.as_ref()) {
            drop(old.commands.set_role(VersionRole::Closed));
        }
        Ok(report)
    }

    /// Puts everything back as it was, and passes the cause on.
    async fn abandon(&self, change: &Change, cause: anyhow::Error) -> anyhow::Error {
        self.stage.preview(&self.registry.lineup());
        change.abandon().await;
        let paused = change.replacements.iter().filter(|replacement| {
            change.services.contains_key(&replacement.service)
                && replacement.old.as_ref().is_some_and(|old| old.commands.role() == VersionRole::Paused)
        });
        self.publish(&paused.map(|replacement| replacement.service.clone()).collect::<Vec<_>>());
        self.close_unused_ports();
        cause
    }
}

/// What failed to build is tried again, unless its file says that it cannot work.
fn is_current(pool: &Version, service: &Arc<Service>) -> bool {
    pool.service == *service && (pool.build.obstacle().is_none() || service.source.obstacle.is_some())
}
