//! A deploy: a new version from a folder, which usually takes the service's traffic.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::migration::MigrationTerms;
use super::traffic::describe_split;
use super::{delete, migration, reload};
use crate::config::{Name, Service, VersionId};
use crate::deploy::context::DeployContext;
use crate::deploy::disk::on_disk;
use crate::deploy::error::ChangeError;
use crate::deploy::service_versions::{ServiceVersions, name_of};
use crate::deploy::source::DeploySource;
use crate::deploy::steps::handover::Gain;
use crate::deploy::steps::new_version::{self, NewVersion, VersionPlan};
use crate::deploy::steps::overrides;
use crate::deploy::steps::switch::Switch;
use crate::deploy::undo::UndoLog;
use crate::routing::Shares;
use crate::telemetry::Kind;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deployment {
    /// An absolute path, to anything that `serve` would take.
    pub path: PathBuf,
    pub service: Name,
    pub version: Option<Name>,
    #[serde(default)]
    pub no_promote: bool,
    /// Move the traffic gradually, over this many seconds.
    pub over_s: Option<f64>,
    /// Finish a gradual move even if the new version proves worse.
    #[serde(default)]
    pub no_turn_back: bool,
    /// Go on even if data is left behind, or the copy depends on its source.
    #[serde(default)]
    pub force: bool,
}

/// How the new version gets the traffic.
#[derive(Clone, Copy, PartialEq)]
enum Promotion {
    Never,
    AtOnce,
    Over(MigrationTerms),
}

impl Promotion {
    fn of(deployment: &Deployment) -> Result<Self, ChangeError> {
        match MigrationTerms::of(deployment.over_s, deployment.no_turn_back)? {
            Some(_) if deployment.no_promote => {
                Err(ChangeError::BadRequest("a version that is not promoted has no traffic to move gradually"))
            }
            Some(terms) => Ok(Self::Over(terms)),
            None if deployment.no_promote => Ok(Self::Never),
            None => Ok(Self::AtOnce),
        }
    }
}

pub async fn deploy(context: &Arc<DeployContext>, deployment: Deployment) -> Result<Vec<String>, ChangeError> {
    let promotion = Promotion::of(&deployment)?;
    let only_deploy = context.turns.deploy(&deployment.service)?;
    let plan = plan(context, deployment, promotion).await?;

    let mut undo = UndoLog::default();
    undo.hold(only_deploy.clone());
    let outcome = try_and_commit(context, &plan, promotion, &mut undo).await;
    undo.run().await;

    let mut lines = outcome?;
    lines.extend(plan.source.note());
    lines.extend(reload::spread_protection(context, &plan.id.service).await);
    lines.extend(delete::prune(context, &plan.id.service).await);
    Ok(lines)
}

async fn plan(
    context: &DeployContext,
    deployment: Deployment,
    promotion: Promotion,
) -> Result<VersionPlan, ChangeError> {
    let Deployment { path, service, version, force, .. } = deployment;
    if !path.is_absolute() {
        return Err(ChangeError::BadRequest("the path must be absolute"));
    }
    let project = context.project();
    let wanted = service.clone();
    let mut source =
        on_disk(move || DeploySource::read(&path, &wanted, &project)).await.map_err(ChangeError::BadFiles)?;

    // A change that is being tried may be about to alter the service's gates, so the plan waits for it.
    let _turn = context.turns.service(&service).await;
    let siblings = context.versions.of(&service);
    source.note_settings(&siblings.settings, promotion != Promotion::Never);
    let id = choose_id(context, &service, version, &siblings)?;
    check_hosts(context, &source.service)?;
    if promotion != Promotion::AtOnce && !siblings.can_run_beside_traffic(&source.service) {
        return Err(ChangeError::Exclusive);
    }
    Ok(VersionPlan { id, source, siblings, force })
}

async fn try_and_commit(
    context: &Arc<DeployContext>,
    plan: &VersionPlan,
    promotion: Promotion,
    undo: &mut UndoLog,
) -> Result<Vec<String>, ChangeError> {
    let VersionPlan { id, source, .. } = plan;
    let on_failure = context.clone();
    undo.push(async move { on_failure.close_unused_ports() });
    // A service that could never run here is refused before its folder is copied.
    context.proxy.set_up(&context.project(), &source.service).map_err(ChangeError::from_setup)?;
    let new = new_version::make(context, plan, undo).await?;

    let turn = context.turns.service(&id.service).await;
    undo.hold(turn.clone());
    let before = context.versions.of(&id.service);
    let after = with_new_version(&before, &new, source, promotion)?;
    let summary = match promotion {
        Promotion::AtOnce | Promotion::Over(_) => Some(describe_split(&id.service, &after.split())),
        Promotion::Never => None,
    };
    overrides::store_current(context, &new.version).await?;
    let share = if promotion == Promotion::AtOnce { 1.0 } else { 0.0 };
    let switch = Switch {
        turn: &turn,
        before: &before,
        after,
        gaining: vec![Gain { version: new.version.clone(), share }],
        source: Some(source),
        began: new.record.time,
        force: plan.force,
    };
    let tried = switch.try_out(context, undo).await?;

    let mut lines = new.notes;
    lines.extend(tried.commit(context, undo).await?);
    context.places.keep(id);
    if matches!(promotion, Promotion::Over(_)) {
        migration::see_through(context, &id.service);
    }
    // A version has a URL of its own only once it is published.
    let summary = summary.unwrap_or_else(|| format!("{id} has no traffic, and is at {}", new.version.url()));
    new.version.note(Kind::Release, &summary);
    lines.push(summary);
    Ok(lines)
}

/// Returns the service's versions as they are to be.
fn with_new_version(
    before: &ServiceVersions,
    new: &NewVersion,
    source: &DeploySource,
    promotion: Promotion,
) -> Result<ServiceVersions, ChangeError> {
    let name = name_of(&new.version);
    if before.has(name) {
        return Err(ChangeError::Conflict(format!("a reload has taken the name {} meanwhile", new.version.service.id)));
    }
    let mut after = before.clone();
    after.deployed.push(new.version.clone());
    source.add_to(&mut after.settings, name)?;

    let record = &mut after.record;
    record.versions.push(new.record.clone());
    record.last_number = record.last_number.max(number_in(name).unwrap_or(0));
    // A rollback during the build may have added homes, and those stand.
    for (path, home) in &new.homes {
        record.homes.entry(path.clone()).or_insert_with(|| home.clone());
    }
    let over = match promotion {
        Promotion::Never => return Ok(after),
        Promotion::AtOnce => None,
        Promotion::Over(terms) => Some(terms),
    };
    record.remember(before.split());
    record.set_split(migration::split_toward(&before.split(), Shares::all_to(name.clone()), over));
    Ok(after)
}

/// With no `wanted` name, the version gets the next number that has never been used.
fn choose_id(
    context: &DeployContext,
    service: &Name,
    wanted: Option<Name>,
    siblings: &ServiceVersions,
) -> Result<VersionId, ChangeError> {
    let is_free = |id: &VersionId| !siblings.has(&id.version) && !context.places.copy(id).exists();
    if let Some(version) = wanted {
        let id = VersionId { service: service.clone(), version };
        if is_free(&id) {
            return Ok(id);
        }
        return Err(ChangeError::Conflict(format!(
            "{id} exists, and a version never changes; choose another name, or delete that one"
        )));
    }
    let highest_now = siblings.all().filter_map(|version| number_in(name_of(version))).max().unwrap_or(0);
    let highest_ever = highest_now.max(siblings.record.last_number).max(1);
    for previous in highest_ever..u32::MAX {
        let Ok(version) = format!("v{}", previous + 1).parse() else { continue };
        let id = VersionId { service: service.clone(), version };
        if is_free(&id) {
            return Ok(id);
        }
    }
    Err(ChangeError::Conflict("no number is left; give a --version".into()))
}

fn check_hosts(context: &DeployContext, service: &Service) -> Result<(), ChangeError> {
    let lineup = context.registry.lineup();
    for other in lineup.router.offers() {
        if *other.name() != service.id.service
            && let Some(host) = service.hosts.iter().find(|host| other.hosts.contains(host))
        {
            let cause = format!("host `{host}` belongs to service `{}`", other.name());
            return Err(service.place.problem(cause, "give each service its own `hosts`").into());
        }
    }
    Ok(())
}

/// Returns 3 for `v3`.
fn number_in(version: &Name) -> Option<u32> {
    version.as_str().strip_prefix('v')?.parse().ok()
}
