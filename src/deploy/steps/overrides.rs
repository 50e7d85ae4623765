//! Storing the overrides that a new version has inherited, or has dropped.

use std::sync::Arc;

use crate::deploy::context::DeployContext;
use crate::engine::VersionRole;
use crate::version::Version;

pub async fn store_current(context: &DeployContext, version: &Version) -> anyhow::Result<()> {
    let _turn = context.turns.overrides().await;
    // A shutdown stops every version, and that is not to last.
    if version.commands.role() == VersionRole::Closed {
        return Ok(());
    }
    context.versions.store_overrides(&version.service.id, version.commands.overrides()).await
}

/// A new version drops a manual count that its file has overtaken. Storing that must not hold up or fail the change.
pub fn store_in_background(context: &Arc<DeployContext>, version: &Arc<Version>) {
    if version.commands.overrides() == context.versions.stored_overrides(&version.service.id) {
        return;
    }
    let context = context.clone();
    let version = version.clone();
    tokio::spawn(async move {
        if let Err(error) = store_current(&context, &version).await {
            tracing::warn!("{error:#}");
        }
    });
}
