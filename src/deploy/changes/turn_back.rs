//! Taking the traffic away from the new side of a migration, once that has proved worse.
//!
//! The old versions still have traffic, so they need no trial. Data that the new ones wrote does not stop this change,
//! since nobody is there to add `--force`: it stays where it is, and a warning names it.

use crate::deploy::canary::Sides;
use crate::deploy::error::ChangeError;
use crate::deploy::record::TurnBack;
use crate::deploy::service_versions::{ServiceVersions, name_of};
use crate::routing::{Shares, Split};
use crate::version::VersionState;

/// Returns the versions as they are to be. `finding` says what is wrong with the new side.
pub(super) fn plan(before: &ServiceVersions, finding: &str) -> Result<ServiceVersions, ChangeError> {
    let Some(migration) = before.split().migration else {
        return Err(ChangeError::Conflict("the version that had it is gone".into()));
    };
    let sides = Sides::of(before);
    let mut after = before.clone();
    let shares = match settled_shares(before, &migration.from, &sides) {
        Some(shares) => {
            after.record.earlier_splits.pop();
            shares
        }
        None => migration.from,
    };
    for version in sides.old.iter().filter(|version| shares.of(name_of(version)) > 0.0) {
        let id = &version.service.id;
        let obstacle = match version.state() {
            VersionState::Stopped => format!("{id} is stopped; use `idlewake start {id}`"),
            VersionState::Failing => format!("{id} fails to start; mend that, and use `idlewake wake {id}`"),
            VersionState::CannotRun => format!("{id} cannot run; choose another version with `idlewake traffic`"),
            VersionState::OverQuota => format!("{id} has used up its instance_hours"),
            _ => continue,
        };
        return Err(ChangeError::Conflict(obstacle));
    }

    let worse: Vec<_> = sides.new.iter().map(|version| name_of(version).clone()).collect();
    let message = format!("{finding}; traffic went back to {shares}");
    let record = &mut after.record;
    record.set_split(Split { shares, by: before.split().by, migration: None });
    record.earlier_splits.retain(|split| !worse.iter().any(|name| before.resolve(split).has(name)));
    record.turn_back = Some(TurnBack { versions: worse, message });
    Ok(after)
}

/// Returns the shares that a rollback would return to, if those will do.
///
/// They are where the migration began, unless it replaced another one halfway. Then they may favour the new side.
fn settled_shares(versions: &ServiceVersions, from: &Shares, sides: &Sides) -> Option<Shares> {
    let settled = versions.resolve(versions.record.earlier_splits.last()?).shares;
    let all_have_traffic = settled.versions().all(|name| from.of(name) > 0.0);
    let favours_new = sides.new.iter().any(|version| settled.of(name_of(version)) > from.of(name_of(version)));
    if settled.is_empty() || !all_have_traffic || favours_new {
        return None;
    }
    Some(settled)
}
