//! The variables that an instance is given, wherever it runs.

use std::collections::BTreeMap;

use super::{Pool, Program};

pub(super) fn variables(pool: &Pool, program: &Program, instance: u32) -> BTreeMap<String, String> {
    let Pool { context, service, .. } = pool;
    let is_flexible = service.source.runtime.as_ref().is_some_and(|runtime| runtime.is_flexible);
    let runtime = service.source.runtime.as_ref().map(|runtime| runtime.name.as_str());
    let ours = [
        ("GAE_APPLICATION", format!("local~{}", context.project)),
        ("GAE_DEPLOYMENT_ID", pool.deployed.unwrap_or(context.started).as_millisecond().to_string()),
        ("GAE_ENV", if is_flexible { "flex" } else { "standard" }.into()),
        ("GAE_INSTANCE", instance.to_string()),
        ("GAE_MEMORY_MB", service.memory_mb().to_string()),
        ("GAE_RUNTIME", runtime.unwrap_or("custom").into()),
        ("GAE_SERVICE", service.id.service.to_string()),
        ("GAE_VERSION", service.id.version.to_string()),
        ("GOOGLE_CLOUD_PROJECT", context.project.to_string()),
        ("IDLEWAKE_BIN", context.program.display().to_string()),
    ];
    let node = runtime.is_some_and(|runtime| runtime.starts_with("nodejs")).then(|| ("NODE_ENV", "production".into()));
    // After a thaw, gunicorn would take its workers' long silence for a hang, and kill them.
    let gunicorn = (service.standby > 0).then(|| ("GUNICORN_CMD_ARGS", "--timeout 0".into()));
    let ours = ours.into_iter().chain(node).chain(gunicorn).map(|(name, value)| (name.to_owned(), value));
    // The program's PATH is the service's own, with the build's folders before it.
    let path = program.variables.get_key_value("PATH").map(|(name, value)| (name.clone(), value.clone()));
    ours.chain(pool.variables.clone())
        .chain(program.variables.clone())
        .chain(service.variables.values.clone())
        .chain(path)
        .collect()
}
