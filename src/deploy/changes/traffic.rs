//! Moving traffic between versions that exist: a new split, or a rollback to an earlier one.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::migration::{self, MigrationTerms};
use crate::config::Name;
use crate::config::duration::show;
use crate::deploy::context::DeployContext;
use crate::deploy::error::ChangeError;
use crate::deploy::service_versions::{ServiceVersions, name_of};
use crate::deploy::steps::handover::Gain;
use crate::deploy::steps::shared_data::{self, DataEdits};
use crate::deploy::steps::switch::Switch;
use crate::deploy::turns::ServiceTurn;
use crate::deploy::undo::UndoLog;
use crate::routing::{Shares, Split, SplitBy};
use crate::telemetry::Kind;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrafficChange {
    pub service: Name,
    /// The shares may have any unit, since they are taken in proportion.
    pub shares: BTreeMap<Name, f64>,
    /// If this is not given, it stays as it is.
    pub by: Option<SplitBy>,
    /// Move the traffic gradually, over this many seconds.
    pub over_s: Option<f64>,
    /// Finish a gradual move even if the versions that gain traffic prove worse.
    #[serde(default)]
    pub no_turn_back: bool,
    /// Go on even if data is left behind.
    #[serde(default)]
    pub force: bool,
}

pub async fn split_traffic(context: &Arc<DeployContext>, change: TrafficChange) -> Result<Vec<String>, ChangeError> {
    context.versions.require(&change.service)?;
    let turn = context.turns.service(&change.service).await;
    let before = context.versions.of(&change.service);
    let after = plan_split(&before, &change)?;
    move_traffic(context, &turn, &before, after, change.force).await
}

/// Each rollback goes one change of traffic further back.
pub async fn roll_back(context: &Arc<DeployContext>, service: &Name, force: bool) -> Result<Vec<String>, ChangeError> {
    context.versions.require(service)?;
    let turn = context.turns.service(service).await;
    let before = context.versions.of(service);
    let after = plan_rollback(&before, service)?;
    move_traffic(context, &turn, &before, after, force).await
}

fn plan_split(before: &ServiceVersions, change: &TrafficChange) -> Result<ServiceVersions, ChangeError> {
    for name in change.shares.keys() {
        before.get(name)?;
    }
    if change.shares.values().any(|share| !share.is_finite() || *share < 0.0) {
        return Err(ChangeError::BadRequest("a share must be a number, and not below 0"));
    }
    let shares = Shares::weighted(change.shares.clone());
    if shares.is_empty() {
        return Err(ChangeError::BadRequest(
            "one share at least must be above 0; `idlewake stop` takes a service down",
        ));
    }
    let current = before.split();
    let terms = MigrationTerms::of(change.over_s, change.no_turn_back)?;
    let mut split = migration::split_toward(&current, shares, terms);
    if let Some(by) = change.by {
        split.by = by;
    }
    let mut after = before.clone();
    if split.shares != current.shares {
        after.record.remember(current);
    }
    after.record.set_split(split);
    Ok(after)
}

fn plan_rollback(before: &ServiceVersions, service: &Name) -> Result<ServiceVersions, ChangeError> {
    let current = before.split();
    let mut after = before.clone();
    while let Some(stored) = after.record.earlier_splits.pop() {
        let earlier = before.resolve(&stored);
        let is_a_change = earlier.shares != current.shares || current.migration.is_some();
        if is_a_change && !earlier.shares.is_empty() {
            after.record.set_split(earlier);
            return Ok(after);
        }
    }
    Err(ChangeError::Conflict(format!(
        "`{service}` has nothing earlier to go back to; `idlewake versions` shows what there is"
    )))
}

async fn move_traffic(
    context: &Arc<DeployContext>,
    turn: &ServiceTurn,
    before: &ServiceVersions,
    after: ServiceVersions,
    force: bool,
) -> Result<Vec<String>, ChangeError> {
    let with_traffic = after.with_traffic();
    if with_traffic.len() > 1 && with_traffic.iter().any(|version| version.service.exclusive) {
        return Err(ChangeError::Exclusive);
    }
    let mut undo = UndoLog::default();
    undo.hold(turn.clone());
    let outcome = try_and_commit(context, turn, before, after.clone(), force, &mut undo).await;
    undo.run().await;
    let mut lines = outcome?;
    migration::see_through(context, &turn.service);

    let summary = describe_split(&turn.service, &after.split());
    with_traffic[0].note(Kind::Release, &summary);
    lines.push(summary);
    if let Some(version) = &after.in_folder
        && after.folder_has_traffic()
        && !before.folder_has_traffic()
    {
        let folder = version.service.folder.display();
        lines.push(format!("note: {} is no copy, but {folder} as it is now", name_of(version)));
    }
    Ok(lines)
}

async fn try_and_commit(
    context: &Arc<DeployContext>,
    turn: &ServiceTurn,
    before: &ServiceVersions,
    mut after: ServiceVersions,
    force: bool,
    undo: &mut UndoLog,
) -> Result<Vec<String>, ChangeError> {
    let began = Timestamp::now();
    let gaining = gains(before, &after, began);
    let source = shared_data::current_source(context, &turn.service, before).await;
    if let Some(source) = &source {
        after.record.homes = DataEdits::begin(context, &turn.service, undo).find_homes(&source.service, before).await?;
    }
    let switch = Switch { turn, before, after, gaining, source: source.as_ref(), began, force };
    let tried = switch.try_out(context, undo).await?;
    tried.commit(context, undo).await
}

/// Returns the versions that end with a larger share than they have `now`.
fn gains(before: &ServiceVersions, after: &ServiceVersions, now: Timestamp) -> Vec<Gain> {
    let old_shares = before.split().shares_at(now);
    let new_split = after.split();
    let first_shares = new_split.shares_at(now);
    let mut gains = Vec::new();
    for version in after.with_traffic() {
        let name = name_of(&version);
        if new_split.shares.of(name) > old_shares.of(name) {
            let share = first_shares.of(name);
            gains.push(Gain { version, share });
        }
    }
    gains
}

pub(super) fn describe_split(service: &Name, split: &Split) -> String {
    let by = if split.is_divided() { format!(", by {}", split.by) } else { String::new() };
    match &split.migration {
        Some(migration) => {
            let proviso = if migration.may_turn_back { "; it goes back if errors or latency get worse" } else { "" };
            format!("{service}: traffic is moving to {} over {}{by}{proviso}", split.shares, show(migration.length()))
        }
        None => format!("{service}: traffic goes to {}{by}", split.shares),
    }
}
