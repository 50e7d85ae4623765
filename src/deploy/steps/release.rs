//! A version's `release` command, which runs once before the version is tried or gets traffic.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use crate::config::Script;
use crate::config::duration::show;
use crate::data::{self, BuildRecord, Period};
use crate::deploy::context::DeployContext;
use crate::deploy::disk::on_disk;
use crate::deploy::error::ChangeError;
use crate::engine::VersionRole;
use crate::exec::ScriptError;
use crate::telemetry::Kind;
use crate::version::{Unavailable, Version};

/// Whether the command must run before the version gets traffic. A stopped version's waits for `idlewake start`.
pub fn is_due(version: &Version) -> bool {
    version.awaits_release.load(Relaxed) && !version.commands.overrides().is_stopped
}

/// Gives a version of the first lineup its program. If it has traffic, requests wait for its release as for its build.
pub fn provide_at_start(context: &Arc<DeployContext>, version: &Arc<Version>) {
    if !is_due(version) || version.commands.role() != VersionRole::Traffic {
        return context.builder.provide(version);
    }
    let context = context.clone();
    let version = version.clone();
    tokio::spawn(async move {
        let mut program = context.builder.program_of(&version).await;
        if let Ok(built) = &program {
            // The release needs the build's variables, and so does an operator who mends a failed one with `exec`.
            version.keep_program(built);
        }
        if matches!(program, Ok(_) | Err(Unavailable::OnlyStatic))
            && let Err(ScriptError { cause, last_output }) = run_once(&context, &version).await
        {
            let cause = format!("its release command failed ({cause})");
            program = Err(Unavailable::BuildFailed { cause, output: last_output });
        }
        version.open(program);
    });
}

pub async fn run_if_due(context: &DeployContext, version: &Version) -> Result<(), ChangeError> {
    if is_due(version) { run_after_build(context, version).await } else { Ok(()) }
}

/// Runs the command unless it has run, even for a stopped version. A failed build is left for the caller to find.
pub async fn run_after_build(context: &DeployContext, version: &Version) -> Result<(), ChangeError> {
    if !matches!(version.build.wait().await, Ok(_) | Err(Unavailable::OnlyStatic)) {
        return Ok(());
    }
    run_once(context, version)
        .await
        .map_err(|cause| ChangeError::ReleaseFailed { id: version.service.id.clone(), cause })
}

async fn run_once(context: &DeployContext, version: &Version) -> Result<(), ScriptError> {
    let Some(script) = &version.service.source.release else { return Ok(()) };
    let _only_release = context.turns.release(&version.service.id.service).await;
    if !version.awaits_release.load(Relaxed) {
        return Ok(());
    }
    let began = Instant::now();
    version.note(Kind::Build, "running its release command");
    run_and_note_writes(context, version, script).await?;
    version.awaits_release.store(false, Relaxed);
    version.note(Kind::Build, &format!("its release command ran in {}", show(began.elapsed())));
    Ok(())
}

/// The run joins the version's builds, so that what it writes beside the code is not taken for the app's data.
async fn run_and_note_writes(context: &DeployContext, version: &Version, script: &Script) -> Result<(), ScriptError> {
    let folder = &version.service.folder;
    let began_alone = !context.builder.has_instances_in(folder);
    let from = on_disk(|| Ok(data::dividing_time())).await;
    let outcome = context.runner.run_release(version, script).await;

    let was_alone = began_alone && !context.builder.has_instances_in(folder);
    let may_change_data = version.deployed().is_none();
    let builds = context.places.builds(&version.service.id);
    let note = move || {
        let period = Period { from: from?, to: data::dividing_time() };
        Ok(builds.add_to_history(BuildRecord { period, was_alone, may_change_data })?)
    };
    if let Err(error) = on_disk(note).await {
        tracing::warn!("cannot note when the release command of {} ran: {error:#}", version.service.id);
    }
    outcome
}
