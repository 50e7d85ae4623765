//! The variables that an instance is given.

use std::collections::BTreeMap;

use anyhow::Context as _;

use super::Context;
use crate::config::Service;

/// Also makes the service's data folder.
pub(super) fn prepare(context: &Context, service: &Service, instance: u32) -> anyhow::Result<BTreeMap<String, String>> {
    let data_folder = context.data_folder.join(service.id.service.as_str());
    std::fs::create_dir_all(&data_folder).with_context(|| format!("cannot make {}", data_folder.display()))?;
    let runtime = service.runtime.as_deref();
    let ours = [
        ("DATA_DIR", data_folder.display().to_string()),
        ("GAE_APPLICATION", format!("local~{}", context.project)),
        ("GAE_DEPLOYMENT_ID", context.deployment_id.to_string()),
        ("GAE_ENV", "standard".into()),
        ("GAE_INSTANCE", instance.to_string()),
        ("GAE_MEMORY_MB", service.memory_mb().to_string()),
        ("GAE_RUNTIME", runtime.unwrap_or("custom").into()),
        ("GAE_SERVICE", service.id.service.to_string()),
        ("GAE_VERSION", service.id.version.to_string()),
        ("GOOGLE_CLOUD_PROJECT", context.project.to_string()),
        ("IDLEWAKE_BIN", context.program.display().to_string()),
    ];
    let node = runtime.is_some_and(|runtime| runtime.starts_with("nodejs")).then(|| ("NODE_ENV", "production".into()));
    let ours = ours.into_iter().chain(node).map(|(name, value)| (name.to_owned(), value));
    Ok(ours.chain(service.env_variables.clone()).collect())
}
