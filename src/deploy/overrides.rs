//! Commands whose effect outlasts the proxy: `stop`, `start` and `scale`.

use std::sync::Arc;

use anyhow::ensure;

use super::Fleet;
use crate::config::VersionId;
use crate::engine::{Command, VersionRole};
use crate::store::Table;
use crate::version::{OperationError, Overrides, Version};

impl Fleet {
    /// Returns when the command has taken full effect. It is stored first, so that a failed write changes nothing.
    pub async fn operate(&self, pool: &Arc<Version>, command: Command) -> anyhow::Result<()> {
        pool.build.wait().await.map_err(OperationError::from)?;
        let alone = self.saving_overrides.lock().await;
        ensure!(pool.commands.role() != VersionRole::Closed, "it has just been replaced or removed; try again");
        let id = &pool.service.id;
        let before = self.stored_overrides(id);
        self.store_overrides(id, pool.commands.overrides().after(command, &pool.service.scaling)).await?;
        let begun = pool.commands.begin(command).await;
        if begun.is_err() {
            self.store_overrides(id, before).await?;
        }
        drop(alone);
        Ok(begun?.await?)
    }

    pub(super) fn stored_overrides(&self, id: &VersionId) -> Overrides {
        self.overrides.lock().get(&id.to_string()).copied().unwrap_or_default()
    }

    pub(super) async fn remember(&self, pool: &Version) -> anyhow::Result<()> {
        let _alone = self.saving_overrides.lock().await;
        // A shutdown stops every version, and that is not to last.
        if pool.commands.role() == VersionRole::Closed {
            Ok(())
        } else {
            self.store_overrides(&pool.service.id, pool.commands.overrides()).await
        }
    }

    /// For a new pool, which has dropped a count that its file has overtaken.
    pub(super) fn remember_later(self: &Arc<Self>, pool: &Arc<Version>) {
        if pool.commands.overrides() != self.stored_overrides(&pool.service.id) {
            let (fleet, pool) = (self.clone(), pool.clone());
            tokio::spawn(async move { fleet.remember(&pool).await.inspect_err(|error| tracing::warn!("{error:#}")) });
        }
    }

    pub(super) async fn store_overrides(&self, id: &VersionId, overrides: Overrides) -> anyhow::Result<()> {
        if overrides != self.stored_overrides(id) {
            let document = Some(&overrides).filter(|overrides| **overrides != Overrides::default());
            self.registry.project.database.put(Table::Overrides, id.to_string(), document).await?;
            self.overrides.lock().insert(id.to_string(), overrides);
        }
        Ok(())
    }
}
