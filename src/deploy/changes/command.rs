//! An operator's command to one version. The effect of `stop`, `start` and `scale` outlasts the proxy.

use crate::deploy::context::DeployContext;
use crate::deploy::error::ChangeError;
use crate::deploy::steps::release;
use crate::engine::{Command, VersionRole};
use crate::version::{OperationError, Version};

/// Returns when the command has taken full effect. It is stored first, so that a failed write changes nothing.
pub async fn operate(context: &DeployContext, version: &Version, command: Command) -> Result<(), ChangeError> {
    version.build.wait().await.map_err(OperationError::from)?;
    if command == Command::Start && version.commands.role() == VersionRole::Traffic {
        release::run_after_build(context, version).await?;
    }
    let turn = context.turns.overrides().await;
    if version.commands.role() == VersionRole::Closed {
        return Err(ChangeError::Conflict("it has just been replaced or removed; try again".into()));
    }
    let id = &version.service.id;
    let before = context.versions.stored_overrides(id);
    let after = version.commands.overrides().after(command, &version.service.scaling);

    context.versions.store_overrides(id, after).await?;
    let full_effect = match version.commands.begin(command).await {
        Ok(full_effect) => full_effect,
        Err(refusal) => {
            context.versions.store_overrides(id, before).await?;
            return Err(refusal.into());
        }
    };
    drop(turn);
    Ok(full_effect.await?)
}
