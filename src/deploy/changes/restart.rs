//! Fresh instances. Each running version is replaced with one that has the same settings and the same program.

use std::sync::Arc;

use crate::config::Name;
use crate::deploy::context::DeployContext;
use crate::deploy::error::ChangeError;
use crate::deploy::steps::renewal::{Renewal, RenewalCause};
use crate::deploy::steps::trial::PassingStatus;
use crate::deploy::undo::UndoLog;

/// With no `version`, this restarts those that have traffic.
pub async fn restart(
    context: &Arc<DeployContext>,
    service: &Name,
    version: Option<&Name>,
) -> Result<Vec<String>, ChangeError> {
    context.versions.require(service)?;
    if context.served_path.is_none() {
        return Err(ChangeError::Conflict("`idlewake run` runs this command; end that, and run it again".into()));
    }
    let only_reload = context.turns.reload().await;
    let mut undo = UndoLog::default();
    undo.hold(only_reload.clone());
    let outcome = try_and_commit(context, service, version, &mut undo).await;
    undo.run().await;
    outcome
}

async fn try_and_commit(
    context: &Arc<DeployContext>,
    service: &Name,
    version: Option<&Name>,
    undo: &mut UndoLog,
) -> Result<Vec<String>, ChangeError> {
    let mut renewal = Renewal::new(context, context.project(), RenewalCause::Restart, undo);
    let turn = context.turns.service(service).await;
    let mut after = context.versions.of(service);
    let chosen = match version {
        Some(name) => vec![after.get(name)?.clone()],
        None => after.with_traffic(),
    };
    let mut lines = Vec::new();
    for old in chosen {
        if old.pool.load().instances == 0 || old.commands.overrides().is_stopped {
            lines.push(format!("{} is {}, and has no instance to restart", old.service.id, old.state()));
        } else {
            renewal.replace_keeping_code(&mut after, &old, old.service.clone(), undo)?;
        }
    }
    if !renewal.replacements.is_empty() {
        renewal.include(turn, after, undo);
        renewal.try_out(PassingStatus::Below500, undo).await?;
        lines.extend(renewal.commit(Box::new(|| {}), undo).await?);
    }
    Ok(lines)
}
