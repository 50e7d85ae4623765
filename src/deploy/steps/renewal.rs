//! Replacing versions of several services, all or none.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::overrides;
use super::replacement::Replacement;
use super::trial::PassingStatus;
use crate::config::{Project, Service, differ_only_in_protection};
use crate::deploy::context::DeployContext;
use crate::deploy::error::ChangeError;
use crate::deploy::proxy_control::ApplySettings;
use crate::deploy::service_versions::{ServiceVersions, assign_role, assign_roles, name_of};
use crate::deploy::turns::ServiceTurn;
use crate::deploy::undo::UndoLog;
use crate::deploy::version_set::Services;
use crate::engine::VersionRole;
use crate::version::{Overrides, Unavailable, Version};

/// The new versions of a reload. None has traffic until [`Self::commit`].
pub struct Renewal {
    context: Arc<DeployContext>,
    project: Arc<Project>,
    /// Each changed service, as it is to be.
    services: Services,
    turns: Vec<ServiceTurn>,
    pub replacements: Vec<Replacement>,
}

impl Renewal {
    pub fn new(context: &Arc<DeployContext>, project: Arc<Project>, undo: &mut UndoLog) -> Self {
        let on_failure = context.clone();
        undo.push(async move { on_failure.close_unused_ports() });
        Self {
            context: context.clone(),
            project,
            services: Services::new(),
            turns: Vec::new(),
            replacements: Vec::new(),
        }
    }

    /// Makes a version that is closed again unless the renewal is committed.
    pub fn make_version(
        &self,
        service: Arc<Service>,
        deployed: Option<jiff::Timestamp>,
        overrides: Overrides,
        undo: &mut UndoLog,
    ) -> Result<Arc<Version>, ChangeError> {
        let version = self.context.make_version(&self.project, service, deployed, overrides)?;
        let on_failure = version.clone();
        undo.push(async move { assign_role(&on_failure, VersionRole::Closed) });
        Ok(version)
    }

    /// Begins the build of `new`. If it differs from `old` only in gates and secrets, it runs the same program instead.
    pub fn provide_program(&self, new: &Arc<Version>, old: Option<&Version>) {
        if let Some(old) = old
            && differ_only_in_protection(&old.service, &new.service)
            && let Some(program @ (Ok(_) | Err(Unavailable::OnlyStatic))) = old.build.program()
        {
            new.open(program.clone());
        } else {
            self.context.builder.provide(new);
        }
    }

    /// Replaces each of the `versions` whose gates or secrets are not those in its service's settings.
    pub fn replace_outdated(&mut self, versions: &mut ServiceVersions, undo: &mut UndoLog) -> Result<(), ChangeError> {
        for (old, service) in versions.outdated() {
            let new = self.make_version(service, old.deployed(), old.commands.overrides(), undo)?;
            if old.commands.role() == VersionRole::Barred {
                assign_role(&new, VersionRole::Barred);
            }
            self.provide_program(&new, Some(&old));
            versions.replace(&new);
            let service = new.service.id.service.clone();
            self.replacements.push(Replacement { service, old: Some(old), new: Some(new) });
        }
        Ok(())
    }

    /// Adds a service as it is to be, and keeps its turn.
    pub fn include(&mut self, turn: ServiceTurn, after: ServiceVersions, undo: &mut UndoLog) {
        undo.hold(turn.clone());
        self.services.insert(turn.service.clone(), after);
        self.turns.push(turn);
    }

    /// Starts a successor for each version that is running. A service is tried after those that it `uses`, and calls
    /// their successors.
    pub async fn try_out(&self, passing: PassingStatus, undo: &mut UndoLog) -> Result<(), ChangeError> {
        undo.hold(self.context.versions.reserve_addresses(&self.project, self.services.clone())?);
        undo.push(resume_old_versions(self.context.clone(), self.replacements.clone()));
        let rounds = in_rounds(needing_trial(&self.replacements));
        if rounds.len() > 1 {
            // Callers end first, while what they call still answers.
            for round in rounds.iter().rev() {
                pause_exclusive(round).await;
            }
        }
        // An added service needs no trial, and can be called from the start.
        let mut callable: Vec<_> = self.replacements.iter().filter(|replacement| replacement.old.is_none()).collect();
        let mut called = Services::new();
        for round in rounds {
            for used in callable.extract_if(.., |used| round.iter().any(|caller| caller.uses(used))) {
                let Some(new) = &used.new else { continue };
                let versions = &self.services[&used.service];
                if versions.split().has(name_of(new)) {
                    assign_role(new, VersionRole::Traffic);
                }
                called.insert(used.service.clone(), versions.clone());
            }
            if !called.is_empty() {
                self.context.versions.preview(&self.project, called.clone());
            }
            try_together(&round, passing).await?;
            callable.extend(round);
        }
        // A version that had no trial may have woken since.
        pause_exclusive(&Vec::from_iter(&self.replacements)).await;
        Ok(())
    }

    /// Returns a line for each replacement. Nothing can fail after the write to the database.
    pub async fn commit(
        self,
        apply_settings: ApplySettings<'_>,
        undo: &mut UndoLog,
    ) -> Result<Vec<String>, ChangeError> {
        let _no_commands = self.context.turns.overrides().await;
        let mut lines = Vec::new();
        let once_stored = || {
            apply_settings();
            for replacement in &self.replacements {
                lines.push(replacement.announce(self.services[&replacement.service].has_deployed()));
                self.pass_overrides_on(replacement);
            }
        };
        let commit = self.context.versions.commit_reload(self.project.clone(), self.services.clone(), once_stored);
        undo.commit(commit).await?;
        for old in self.replacements.iter().filter_map(|replacement| replacement.old.as_ref()) {
            assign_role(old, VersionRole::Closed);
        }
        Ok(lines)
    }

    /// A command may have reached the old version while the new one was built and tried.
    fn pass_overrides_on(&self, replacement: &Replacement) {
        let Some(new) = &replacement.new else { return };
        if let Some(old) = &replacement.old
            && old.service.id == new.service.id
        {
            new.commands.take_over(old.commands.overrides());
        }
        overrides::store_in_background(&self.context, new);
    }
}

/// Returns the replacements of the versions that are running, and of all that those call.
fn needing_trial(replacements: &[Replacement]) -> Vec<&Replacement> {
    let candidates = replacements.iter().filter(|replacement| replacement.can_be_tried());
    let (mut needed, mut asleep): (Vec<_>, Vec<_>) = candidates.partition(|replacement| replacement.is_running());
    let mut next = 0;
    while let Some(&caller) = needed.get(next) {
        needed.extend(asleep.extract_if(.., |other| caller.uses(other)));
        next += 1;
    }
    needed
}

/// Groups the replacements so that each comes in a later round than those that it calls.
fn in_rounds(mut waiting: Vec<&Replacement>) -> Vec<Vec<&Replacement>> {
    let mut rounds = Vec::new();
    while !waiting.is_empty() {
        let (callers, free): (Vec<_>, Vec<_>) =
            waiting.iter().partition(|replacement| waiting.iter().any(|other| replacement.uses(other)));
        if free.is_empty() {
            // The services use each other in a circle, so no order helps.
            rounds.push(callers);
            break;
        }
        rounds.push(free);
        waiting = callers;
    }
    rounds
}

/// Runs one round's trials side by side, and reports every failure.
async fn try_together(round: &[&Replacement], passing: PassingStatus) -> Result<(), ChangeError> {
    let mut trials = JoinSet::new();
    for &replacement in round {
        trials.spawn(replacement.clone().try_out(passing));
    }
    let failures = trials.join_all().await.into_iter().filter_map(Result::err);
    match failures.reduce(ChangeError::and) {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// Ends the exclusive apps that have a successor. Their requests wait.
fn pause_exclusive(replacements: &[&Replacement]) -> impl Future<Output = ()> + use<> {
    let mut exclusive = Vec::new();
    for replacement in replacements {
        if replacement.new.is_some()
            && replacement.is_exclusive()
            && replacement.old_role() != Some(VersionRole::Barred)
        {
            exclusive.extend(replacement.old.clone());
        }
    }
    assign_roles(&exclusive, VersionRole::Paused)
}

/// Undoes the trials. An exclusive app starts again only when its successor has ended.
async fn resume_old_versions(context: Arc<DeployContext>, replacements: Vec<Replacement>) {
    context.versions.preview(&context.project(), Services::new());
    let mut exclusive = Vec::new();
    for replacement in &replacements {
        let Some(new) = &replacement.new else { continue };
        if replacement.is_exclusive() {
            exclusive.push(new.clone());
        } else {
            assign_role(new, VersionRole::Closed);
        }
    }
    assign_roles(&exclusive, VersionRole::Closed).await;

    let mut paused = Services::new();
    for replacement in &replacements {
        if replacement.old_role() == Some(VersionRole::Paused) {
            let name = &replacement.service;
            paused.insert(name.clone(), context.versions.of(name));
        }
    }
    context.versions.publish(paused);
}
