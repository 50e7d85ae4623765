//! Reading the project's files again, and replacing only what they change.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use tokio::task::JoinSet;

use super::handover::{Handover, Standard};
use super::{Fleet, Report, on_disk};
use crate::config::{Name, Project, Service};
use crate::driver::{Pool, Unavailable};
use crate::engine::Duty;
use crate::telemetry::Kind;

impl Fleet {
    pub async fn reload(self: &Arc<Self>) -> anyhow::Result<Report> {
        self.renew(&mut HashSet::new(), Standard::Sound).await
    }

    /// The services that were `edited` are replaced even if their settings are as before. That is emptied, unless the files are refused.
    pub(super) async fn renew(
        self: &Arc<Self>,
        edited: &mut HashSet<Name>,
        standard: Standard,
    ) -> anyhow::Result<Report> {
        let _alone = self.reloading.lock().await;
        let source = self.source.clone().context("this proxy has no files to read")?;
        let project = on_disk(move || Ok(Arc::new(Project::load(&source)?))).await.context("nothing has changed")?;
        let changed = self.vet_changes(&project, edited).context("nothing has changed")?;
        edited.clear();
        let before = std::mem::replace(&mut *self.project.lock(), project.clone());

        let news = project.warnings.iter().filter(|warning| !before.warnings.contains(warning));
        let mut report: Report = news.map(|warning| format!("warning: {warning}")).collect();
        let listed: HashSet<_> = project.services.iter().map(|service| &service.id.service).collect();
        let removed = before.services.iter().map(|service| &service.id.service).filter(|name| !listed.contains(name));
        let mut changes: Vec<_> = removed.map(|name| (name.clone(), None)).collect();
        for service in changed {
            let overrides = self.stored_overrides(&service.id);
            let pool = self.new_pool(service, None, overrides)?;
            self.builder.provide(&pool);
            changes.push((pool.service.id.service.clone(), Some(pool)));
        }

        // Whatever needs no trial goes in one step.
        let (mut at_once, mut replaced, mut trials) = (Vec::new(), Vec::new(), JoinSet::new());
        for (name, new) in changes {
            let mut services = self.services.lock();
            let versions = services.entry(name.clone()).or_default();
            if versions.turn.try_lock().is_ok() && needs_no_trial(versions.folder(), new.as_ref()) {
                report.push(self.outcome(&name, versions.folder(), new.as_ref()));
                replaced.extend(versions.set_folder(new));
                at_once.push(name);
            } else {
                trials.spawn(self.clone().replace(name, new, standard));
            }
        }
        self.publish(&at_once);
        replaced.iter().for_each(|pool| drop(pool.set_duty(Duty::Closed)));

        let mut has_failed = false;
        for outcome in trials.join_all().await {
            has_failed |= outcome.is_err();
            report.push(outcome.unwrap_or_else(|error| format!("{error:#}")));
        }
        if has_failed {
            bail!("{}", report.join("\n"));
        }
        Ok(if report.is_empty() { vec!["reloaded; no service has changed".into()] } else { report })
    }

    /// Returns the services that need a new pool.
    fn vet_changes(&self, project: &Project, edited: &HashSet<Name>) -> anyhow::Result<Vec<Arc<Service>>> {
        let name = &self.context.project;
        ensure!(
            project.name == *name,
            "the project is now called `{}`, and was `{name}`; restart the proxy for that",
            project.name
        );
        let (services, mut changed) = (self.services.lock(), Vec::new());
        for service in &project.services {
            let versions = services.get(&service.id.service);
            versions.iter().try_for_each(|versions| versions.check_folder_name(service))?;
            // What failed is tried again, unless its file says that it cannot work.
            let is_current = |pool: &&Arc<Pool>| {
                pool.service == *service
                    && pool.failed_change.lock().is_none()
                    && (pool.obstacle().is_none() || service.source.obstacle.is_some())
            };
            if edited.contains(&service.id.service)
                || versions.and_then(|versions| versions.folder()).filter(is_current).is_none()
            {
                self.stage.equip(project, service)?;
                changed.push(service.clone());
            }
        }
        self.stage.adopt(project)?;
        Ok(changed)
    }

    async fn replace(
        self: Arc<Self>,
        name: Name,
        new: Option<Arc<Pool>>,
        standard: Standard,
    ) -> anyhow::Result<String> {
        let built = if let Some(pool) = &new { pool.built().await.err() } else { None };
        let (_turn, versions) = self.take_turn(&name).await;
        let old = versions.folder();
        let swap = async {
            let outcome = self.outcome(&name, old, new.as_ref());
            self.services.lock().entry(name.clone()).or_default().set_folder(new.clone());
            self.publish(std::slice::from_ref(&name));
            old.iter().for_each(|old| drop(old.set_duty(Duty::Closed)));
            outcome
        };
        let (Some(old), Some(new)) = (old, &new) else { return Ok(swap.await) };
        let attempt = async {
            if let Some(cause) = built.filter(|cause| !matches!(cause, Unavailable::OnlyStatic)) {
                bail!("{} cannot run: {cause}", new.service.id);
            }
            if old.overrides().is_stopped || old.pause_if_empty() {
                return Ok(swap.await);
            }
            let (pools, mut outcome) = (vec![old.clone()], String::new());
            let handover =
                Handover { serving: pools.clone(), leaving: pools, coming: vec![(new.clone(), 1.0)], standard };
            let commit = async {
                outcome = swap.await;
                Ok(())
            };
            handover.run(async { Ok(()) }, commit).await.map(|()| outcome)
        };
        attempt.await.map_err(|error| {
            drop(new.set_duty(Duty::Closed));
            *old.failed_change.lock() = Some(format!("{error:#}"));
            error.context(format!("`{name}` is left as it was"))
        })
    }

    /// Just before `new` takes the place of `old`.
    fn outcome(self: &Arc<Self>, name: &Name, old: Option<&Arc<Pool>>, new: Option<&Arc<Pool>>) -> String {
        let Some(new) = new else { return format!("`{name}` is no longer served from the folder") };
        old.iter().filter(|old| old.service.id == new.service.id).for_each(|old| new.adopt(old.overrides()));
        self.remember_later(new);
        let verb = if old.is_some() { "is replaced" } else { "is added" };
        new.note(Kind::Release, &format!("{verb}, as its files now say"));
        match old.filter(|old| old.traffic() == 0.0) {
            Some(_) => format!("{} {verb}, but has no traffic; `idlewake deploy` releases the change", new.service.id),
            None => format!("{} {verb}", new.service.id),
        }
    }
}

/// If so, `old` starts nothing more.
fn needs_no_trial(old: Option<&Arc<Pool>>, new: Option<&Arc<Pool>>) -> bool {
    let works = |pool: &Pool| pool.program().is_some() && pool.obstacle().is_none();
    match (old, new) {
        (Some(old), Some(new)) if works(old) => works(new) && old.pause_if_empty(),
        _ => true,
    }
}
