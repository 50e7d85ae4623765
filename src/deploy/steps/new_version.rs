//! Making a version from a folder: it is copied and built, and has no traffic yet.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context as _;

use super::shared_data::DataEdits;
use crate::config::{Service, VersionId};
use crate::data::{self, Homes, Original};
use crate::deploy::context::DeployContext;
use crate::deploy::disk::on_disk;
use crate::deploy::error::ChangeError;
use crate::deploy::record::{Deployed, folder_in_copy};
use crate::deploy::service_versions::ServiceVersions;
use crate::deploy::source::DeploySource;
use crate::deploy::undo::UndoLog;
use crate::engine::VersionRole;
use crate::telemetry::Kind;
use crate::version::{Overrides, Unavailable, Version};

pub struct VersionPlan {
    pub id: VersionId,
    pub source: DeploySource,
    /// The service's versions as the deploy began.
    pub siblings: ServiceVersions,
    /// Go on even if data is left behind, or the copy depends on its source.
    pub force: bool,
}

pub struct NewVersion {
    pub version: Arc<Version>,
    /// What the database is to hold of the version.
    pub record: Deployed,
    /// The service's homes, with those that this version is the first to list.
    pub homes: Homes,
    pub notes: Vec<String>,
}

struct NewCopy {
    service: Service,
    notes: Vec<String>,
}

pub async fn make(
    context: &Arc<DeployContext>,
    plan: &VersionPlan,
    undo: &mut UndoLog,
) -> Result<NewVersion, ChangeError> {
    let VersionPlan { id, source, siblings, .. } = plan;
    // A deploy that was cut short may have left a build under this name.
    remove_files(context, id, Homes::new()).await?;
    let had_data_folder = context.places.data(&id.service).exists();
    undo.push(remove_traces(context.clone(), id.clone(), had_data_folder));

    let time = on_disk(|| Ok(data::dividing_time())).await?;
    let homes = DataEdits::begin(context, &id.service, undo).find_homes(&source.service, siblings).await?;
    let NewCopy { service, notes } = copy(context, plan, homes.clone()).await?;

    let count = siblings.lead_first().first().and_then(|lead| lead.commands.overrides().count);
    let overrides = Overrides { is_stopped: false, count };
    let version = context.make_version(&context.project(), service.into(), Some(time), overrides)?;
    undo.push(close(version.clone()));
    version.awaits_release.store(version.service.source.release.is_some(), Relaxed);
    version.note(Kind::Release, &format!("deploying {}", source.root.display()));
    context.builder.provide(&version);
    wait_for_build(&version).await?;

    let record = Deployed {
        name: id.version.clone(),
        time,
        sealed: seal(context, id).await?,
        file: source.file.clone(),
        folder: source.folder.clone(),
        origin: Some(source.root.clone()),
    };
    Ok(NewVersion { version, record, homes, notes })
}

pub async fn wait_for_build(version: &Version) -> Result<(), ChangeError> {
    match version.build.wait().await {
        Ok(_) | Err(Unavailable::OnlyStatic) => Ok(()),
        Err(cause) => Err(ChangeError::BuildFailed { id: version.service.id.clone(), cause }),
    }
}

/// Removes a version's copy and builds, except the `homes` that lie in the copy.
pub async fn remove_files(context: &DeployContext, id: &VersionId, homes: Homes) -> anyhow::Result<()> {
    let places = context.places.clone();
    let id = id.clone();
    on_disk(move || places.remove_version(&id, &homes)).await
}

/// Makes the version's copy, with its links to the `homes`.
async fn copy(context: &DeployContext, plan: &VersionPlan, homes: Homes) -> Result<NewCopy, ChangeError> {
    let places = context.places.clone();
    let source = plan.source.clone();
    let id = plan.id.clone();
    let force = plan.force;
    let make_copy = move || {
        let leaves_out = |path: &Path| source.leaves_out(path);
        let original =
            Original { service: &source.service, root: &source.root, leaves_out: &leaves_out, homes: &homes };
        let mut notes = data::copy(&places, &original, &id, force)?;
        let root = places.copy(&id);
        data::link_where_free(&places, &homes, &folder_in_copy(&root, &source.folder))?;
        let service = source
            .deployed_service(&id, &root)
            .context("the copy cannot be read; does .gcloudignore leave out a file that it needs?")?;
        notes.extend(source.note());
        Ok(NewCopy { service, notes })
    };
    on_disk(make_copy).await.map_err(ChangeError::from_setup)
}

/// Writes the built copy to disk. Whatever changes in it after the time that this returns, the app wrote.
async fn seal(context: &DeployContext, id: &VersionId) -> anyhow::Result<jiff::Timestamp> {
    let places = context.places.clone();
    let id = id.clone();
    on_disk(move || {
        data::flush(&places.copy(&id))?;
        places.time_of_sealing(&id)
    })
    .await
}

async fn close(version: Arc<Version>) {
    version.note(Kind::Release, "the deploy failed, and nothing has changed");
    version.commands.set_role(VersionRole::Closed).await;
}

/// Removes what a failed deploy has left in the state folder and the database.
async fn remove_traces(context: Arc<DeployContext>, id: VersionId, had_data_folder: bool) {
    warn_if_failed(remove_files(&context, &id, Homes::new()).await);
    warn_if_failed(context.versions.store_overrides(&id, Overrides::default()).await);
    // With no version left, whatever is in a new `DATA_DIR` is the failed one's.
    if !had_data_folder && context.versions.of(&id.service).is_empty() {
        warn_if_failed(on_disk(move || context.places.remove_data(&id.service)).await);
    }
}

fn warn_if_failed(outcome: anyhow::Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("{error:#}");
    }
}
