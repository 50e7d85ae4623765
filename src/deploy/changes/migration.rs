//! A gradual move of traffic. Requests follow it by the clock, so only its beginning and its end are changes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::config::Name;
use crate::deploy::context::DeployContext;
use crate::deploy::error::ChangeError;
use crate::deploy::steps::shared_data;
use crate::routing::{Migration, Shares, Split};

const LONGEST_MIGRATION: Duration = Duration::from_secs(30 * 86_400);
/// The pause after a failure to store that a migration has ended.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// Checks the length that a request gives a migration, if it gives one.
pub(super) fn length(seconds: Option<f64>) -> Result<Option<Duration>, ChangeError> {
    let Some(seconds) = seconds else { return Ok(None) };
    match Duration::try_from_secs_f64(seconds) {
        Ok(length) if !length.is_zero() && length <= LONGEST_MIGRATION => Ok(Some(length)),
        _ => Err(ChangeError::BadRequest("a migration must take some time, and at most 30 days")),
    }
}

/// Returns the split that leads from the `current` one to `shares`: at once, or `over` some time from now.
pub(super) fn split_toward(current: &Split, shares: Shares, over: Option<Duration>) -> Split {
    let began = Timestamp::now();
    let from = current.shares_at(began);
    let migration = match over {
        Some(over) if !from.is_empty() => Some(Migration { from, began, ends: began + over }),
        _ => None,
    };
    Split { shares, by: current.by, migration }
}

/// If the service is in a migration, this lets the emptied versions go when its time is up.
pub(super) fn end_when_due(context: &Arc<DeployContext>, service: &Name) {
    let Some(split) = context.versions.of(service).record.split else { return };
    let Some(migration) = split.migration else { return };
    let context = context.clone();
    let service = service.clone();
    tokio::spawn(async move {
        let time_left = Duration::try_from(migration.ends.duration_since(Timestamp::now())).unwrap_or_default();
        tokio::time::sleep(time_left).await;
        while let Err(error) = end(&context, &service, &migration).await {
            tracing::warn!("cannot end the migration of {service}: {error}");
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    });
}

/// Does nothing if another change has replaced the migration meanwhile.
async fn end(context: &Arc<DeployContext>, service: &Name, migration: &Migration) -> Result<(), ChangeError> {
    let turn = context.turns.service(service).await;
    let before = context.versions.of(service);
    let mut after = before.clone();
    match &mut after.record.split {
        Some(split) if split.migration.as_ref() == Some(migration) => split.migration = None,
        _ => return Ok(()),
    }
    after.note_folder_traffic(&before, Timestamp::now());
    let transfer = shared_data::plan_transfer(context, service, &before, &after, None).await;
    context.versions.commit(&turn, after).await?;
    shared_data::settle_in_background(context, service, &before, transfer.into(), migration.began);
    Ok(())
}
