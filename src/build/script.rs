//! Runs a build's script.

use std::path::Path;
use std::sync::Arc;

use super::recipe::Recipe;
use crate::config::{Listen, Service};
use crate::launcher::{Ending, Launch, Launcher, ProcessEvent, StandardStreams};
use crate::telemetry::InstanceLog;

/// Tools keep their caches in the home folder, and a system user has none.
const PREAMBLE: &str = "set -e\n[ -w \"$HOME\" ] || export HOME=\"$BUILD_DIR\"";

/// What package managers need of the proxy's environment to reach their registries. A final `*` matches any ending.
const TOOL_VARIABLES: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSL_CERT_*",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "XDG_CACHE_HOME",
    "PIP_*",
    "PYENV_*",
    "NPM_CONFIG_*",
    "YARN_*",
    "BUNDLE_*",
    "COMPOSER_*",
    "MAVEN_*",
    "JAVA_HOME",
    "GOPROXY",
    "GOPRIVATE",
    "GOSUMDB",
    "GONOSUMDB",
    "GOFLAGS",
    "GOPATH",
    "GOCACHE",
    "GOMODCACHE",
    "GOTOOLCHAIN",
];

/// The script runs as an instance that listens on nothing, so it has the app's user and cannot outlive the proxy.
pub(super) async fn run(
    launcher: &dyn Launcher,
    service: &Service,
    recipe: &Recipe,
    build_folder: &Path,
    log: Arc<InstanceLog>,
) -> Ending {
    let mut worker = service.clone();
    worker.containment.listen = Listen::Nothing;
    worker.containment.confine = false;
    let proxy_variables = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    worker.variables.passed.extend(proxy_variables.filter(|name| is_for_tools(name)));

    let mut variables = recipe.program.variables.clone();
    variables.extend(service.source.build_variables.clone());
    let mut process = launcher.launch(Launch {
        service: worker.into(),
        command: format!("{PREAMBLE}\n{}", recipe.script.as_deref().unwrap_or_default()),
        variables,
        own_folder: Some(build_folder.into()),
        streams: StandardStreams::Log(log),
    });
    while let Some(event) = process.events.recv().await {
        if let ProcessEvent::Ended(ending) = event {
            return ending;
        }
    }
    Ending::lost()
}

fn is_for_tools(variable: &str) -> bool {
    let variable = variable.to_ascii_uppercase();
    TOOL_VARIABLES.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => variable.starts_with(prefix),
        None => variable == *pattern,
    })
}
