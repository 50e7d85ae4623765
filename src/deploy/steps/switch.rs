//! Giving a service's traffic to other versions, with none of its data left behind.

use std::sync::Arc;

use jiff::Timestamp;

use super::handover::{Gain, Handover, Overlap};
use super::release;
use super::shared_data::{self, DataEdits};
use super::trial::PassingStatus;
use crate::data::{self, Transfer};
use crate::deploy::context::DeployContext;
use crate::deploy::disk::on_disk;
use crate::deploy::error::ChangeError;
use crate::deploy::service_versions::ServiceVersions;
use crate::deploy::source::DeploySource;
use crate::deploy::turns::ServiceTurn;
use crate::deploy::undo::UndoLog;

/// The step that a deploy, a rollback and a change of traffic have in common.
pub struct Switch<'a> {
    pub turn: &'a ServiceTurn,
    pub before: &'a ServiceVersions,
    pub after: ServiceVersions,
    /// The versions that are tried first.
    pub gaining: Vec<Gain>,
    /// The files whose `persist` and `per_version` count.
    pub source: Option<&'a DeploySource>,
    /// When the command began.
    pub began: Timestamp,
    /// Go on even if data is left behind.
    pub force: bool,
}

/// A switch whose trials have passed.
pub struct TriedSwitch<'a> {
    switch: Switch<'a>,
    transfer: Arc<Transfer>,
    links: DataEdits,
    /// When the first search for stranded data began.
    checked: Timestamp,
}

impl<'a> Switch<'a> {
    pub async fn try_out(
        mut self,
        context: &Arc<DeployContext>,
        undo: &mut UndoLog,
    ) -> Result<TriedSwitch<'a>, ChangeError> {
        let service = &self.turn.service;
        undo.hold(
            context.versions.reserve_addresses(&context.project(), [(service.clone(), self.after.clone())].into())?,
        );
        let transfer =
            Arc::new(shared_data::plan_transfer(context, service, self.before, &self.after, self.source).await);
        let checked = on_disk(|| Ok(data::dividing_time())).await?;
        self.check_data(&transfer, None).await?;

        let handover = Handover {
            serving: self.before.with_traffic(),
            leaving: self.before.leaving_for(&self.after),
            gaining: std::mem::take(&mut self.gaining),
        };
        let overlap = handover.overlap(saves_by_renaming(transfer.clone(), self.began).await?);
        let links = DataEdits::begin(context, service, undo);
        let trials = handover.make_way(overlap, undo).await;

        // The leaving versions write until they have ended or the traffic has moved, so the second check comes then.
        let has_leaving_ended = overlap == Overlap::Forbidden;
        if has_leaving_ended {
            self.check_data(&transfer, Some(checked)).await?;
        }
        links.link(transfer.clone(), has_leaving_ended).await?;
        for gain in &handover.gaining {
            release::run_if_due(context, &gain.version).await?;
        }
        handover.try_successors(trials, PassingStatus::Below500).await?;
        if !has_leaving_ended {
            self.check_data(&transfer, Some(checked)).await?;
        }
        Ok(TriedSwitch { switch: self, transfer, links, checked })
    }

    /// Fails if data would be left behind. With `since`, it looks only at what has changed after an earlier check.
    async fn check_data(&self, transfer: &Arc<Transfer>, since: Option<Timestamp>) -> Result<(), ChangeError> {
        if self.force {
            return Ok(());
        }
        let transfer = transfer.clone();
        on_disk(move || transfer.check(since)).await.map_err(ChangeError::from_data_check)
    }
}

impl TriedSwitch<'_> {
    /// Returns what the operator should know about the service's data.
    pub async fn commit(self, context: &Arc<DeployContext>, undo: &mut UndoLog) -> Result<Vec<String>, ChangeError> {
        let Switch { turn, before, mut after, .. } = self.switch;
        after.note_folder_traffic(before, self.checked);
        undo.commit(context.versions.commit(turn, after)).await?;

        let mut notes = describe_new_homes(&self.transfer);
        notes.extend(self.links.finish().await?);
        shared_data::settle_in_background(context, &turn.service, before, self.transfer, self.checked);
        Ok(notes)
    }
}

async fn saves_by_renaming(transfer: Arc<Transfer>, since: Timestamp) -> anyhow::Result<bool> {
    on_disk(move || Ok(transfer.is_saving_by_rename(since))).await
}

fn describe_new_homes(transfer: &Transfer) -> Vec<String> {
    let mut notes = Vec::new();
    for (path, home) in &transfer.homes {
        if !transfer.homes_before.contains_key(path) {
            notes.push(format!(
                "all versions share {}, which is {}",
                path.display(),
                transfer.places.of(home).display()
            ));
        }
    }
    notes
}
