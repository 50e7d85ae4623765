//! Deleting versions, by command and by age.

use std::sync::Arc;

use anyhow::{anyhow, bail};

use crate::config::{Name, VersionId};
use crate::deploy::context::DeployContext;
use crate::deploy::disk::on_disk;
use crate::deploy::error::ChangeError;
use crate::deploy::folders;
use crate::deploy::service_versions::{ServiceVersions, assign_role, name_of};
use crate::deploy::steps::new_version::remove_files;
use crate::deploy::turns::ServiceTurn;
use crate::deploy::undo::UndoLog;
use crate::engine::VersionRole;
use crate::version::{Overrides, Version};

/// With `force`, what the app wrote in its own copy goes too.
pub async fn delete(context: &Arc<DeployContext>, id: &VersionId, force: bool) -> Result<Vec<String>, ChangeError> {
    context.versions.require(&id.service)?;
    let turn = context.turns.service(&id.service).await;
    let before = context.versions.of(&id.service);
    let version = before.get(&id.version)?.clone();
    if version.deployed().is_none() {
        let refusal = format!("{id} is the project's own folder; take it out of the files, and reload");
        return Err(ChangeError::Conflict(refusal));
    }
    if before.all().count() > 1 && before.split().has(&id.version) {
        return Err(ChangeError::Conflict(format!("{id} has traffic; move that with `idlewake traffic` first")));
    }
    let deletion = Deletion { context, before, version, force };
    if !force && let Some(found) = deletion.own_data().await? {
        return Err(ChangeError::StrandedData(anyhow!("{found}; save what you need of that, and add --force")));
    }
    deletion.withdraw(&turn).await?;
    drop(turn);

    // The version is gone for good by now, so what is left to fail is no failure of the command.
    let mut lines = vec![format!("{id} is deleted")];
    if let Err(error) = deletion.clear_away().await {
        lines.push(format!("warning: {error:#}"));
    }
    Ok(lines)
}

/// Deletes the spare versions beyond the newest `keep_versions`.
pub(super) async fn prune(context: &Arc<DeployContext>, service: &Name) -> Vec<String> {
    let turn = context.turns.service(service).await;
    let versions = context.versions.of(service);
    let split = versions.split();
    let spare = versions.deployed.iter().rev().filter(|version| !split.has(name_of(version)));
    let surplus: Vec<_> = spare.skip(context.project().keep_versions).cloned().collect();

    let mut lines = Vec::new();
    for version in surplus {
        let before = context.versions.of(service);
        let is_fallback = before.record.earlier_splits.last().is_some_and(|split| split.has(name_of(&version)));
        if is_fallback || version.pool.load().instances > 0 {
            continue;
        }
        let deletion = Deletion { context, before, version, force: false };
        match deletion.prune(&turn).await {
            Ok(line) => lines.push(line),
            Err(error) => lines.push(format!("warning: cannot prune {}: {error}", deletion.version.service.id)),
        }
    }
    lines
}

struct Deletion<'a> {
    context: &'a Arc<DeployContext>,
    /// The service's versions, with `version` still among them.
    before: ServiceVersions,
    version: Arc<Version>,
    force: bool,
}

impl Deletion<'_> {
    async fn prune(&self, turn: &ServiceTurn) -> Result<String, ChangeError> {
        if let Some(found) = self.own_data().await? {
            return Ok(format!("note: {found}, so it is not pruned"));
        }
        self.withdraw(turn).await?;
        self.clear_away().await?;
        Ok(format!("{} is pruned", self.version.service.id))
    }

    /// Describes what the app has written in its own copy, if it has written anything.
    async fn own_data(&self) -> anyhow::Result<Option<String>> {
        let places = self.context.places.clone();
        let homes = self.before.record.homes.clone();
        let folder = folders::folder_of(&places, &self.before, &self.version);
        on_disk(move || folder.own_data(&places, &homes)).await
    }

    /// Takes the version out of the database and the lineup.
    async fn withdraw(&self, turn: &ServiceTurn) -> Result<(), ChangeError> {
        let mut undo = UndoLog::default();
        undo.hold(turn.clone());
        self.mark_for_removal(&mut undo).await;

        let mut after = self.before.clone();
        after.remove_deployed(name_of(&self.version));
        let outcome = undo.commit(self.context.versions.commit(turn, after)).await;
        undo.run().await;
        outcome
    }

    /// Marks the copy, so that the next start removes it if a kill follows the commit. A copy in which an app may still
    /// write gets no mark, unless by `force`: it is better left behind than lost.
    async fn mark_for_removal(&self, undo: &mut UndoLog) {
        let places = self.context.places.clone();
        let version = self.version.clone();
        let old_role = version.commands.role();
        undo.push(async move {
            places.keep(&version.service.id);
            assign_role(&version, old_role);
        });

        let is_idle = self.version.pool.load().instances == 0;
        if is_idle {
            self.version.commands.set_role(VersionRole::Barred).await;
        }
        if self.force || (is_idle && matches!(self.own_data().await, Ok(None))) {
            let places = self.context.places.clone();
            let id = self.version.service.id.clone();
            // A full disk has no room for the mark, and a delete is how room is made.
            let _ = on_disk(move || Ok(places.mark_unfinished(&id)?)).await;
        }
    }

    /// Ends the withdrawn version, and removes its files.
    async fn clear_away(&self) -> anyhow::Result<()> {
        let id = &self.version.service.id;
        self.version.commands.set_role(VersionRole::Closed).await;
        self.context.versions.store_overrides(id, Overrides::default()).await?;
        // An app may write as it ends.
        if !self.force
            && let Some(found) = self.own_data().await?
        {
            bail!("{id} is gone, but its files are kept: {found}");
        }
        remove_files(self.context, id, self.before.record.homes.clone()).await
    }
}
