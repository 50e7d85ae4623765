//! `node_modules`, the build script and the start script. Modules are found only beside the code, so they go there.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::Entrypoint;
use crate::build::recipe::{Draft, Inputs, Planned, quoted};

const MANIFESTS: [&str; 6] =
    ["package.json", "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", ".npmrc"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Package {
    name: String,
    version: String,
    main: Option<String>,
    scripts: HashMap<String, String>,
    dependencies: HashMap<String, Value>,
    workspaces: Option<Value>,
}

pub(super) fn plan(draft: &mut Draft<'_>, given: Option<&str>) -> Planned<Entrypoint> {
    let package: Package = draft.manifest("package.json")?;
    let script = |name| package.scripts.get(name);
    let main = ["server.js"].into_iter().chain(package.main.as_deref()).find(|file| draft.has(file));
    let command = match (given, script("start"), main) {
        (Some(command), ..) => command.into(),
        // npm itself takes longer to start than most apps do.
        (None, Some(start), _) if script("prestart").is_none() && !start.contains("npm_") => start.clone(),
        (None, Some(_), _) => "npm start".into(),
        (None, None, Some(file)) => format!("node {}", quoted(file)),
        (None, None, None) => return Ok(Err("a start script in package.json, a server.js")),
    };
    if given.is_none() {
        draft.need("node", "Node.js")?;
        draft.set("npm_package_name", &package.name);
        draft.set("npm_package_version", &package.version);
    }
    draft.bin_folders.push(draft.service.folder.join("node_modules/.bin"));

    // An empty `gcp-build` is Google's way to say that there is no build.
    let build = ["gcp-build", "build"]
        .into_iter()
        .find(|name| script(name).is_some())
        .filter(|name| script(name).is_some_and(|text| !text.is_empty()));
    if !draft.builds() || (package.dependencies.is_empty() && package.workspaces.is_none() && build.is_none()) {
        return Ok(Ok(command));
    }
    let (tool, install) = match () {
        () if draft.has("yarn.lock") => ("yarn", "yarn install --frozen-lockfile"),
        () if draft.has("pnpm-lock.yaml") => ("pnpm", "pnpm install --frozen-lockfile"),
        () if build.is_some() => ("npm", "npm install --no-save --no-audit --no-fund"),
        // Leaving development packages out of a developer's own folder would remove them from it.
        () => ("npm", "npm install --no-save --no-audit --no-fund $([ -d node_modules ] || echo --omit=dev)"),
    };
    draft.need("node", "Node.js")?;
    draft.need(tool, "it, as the project's lock file calls for")?;
    draft.then(install);
    match build {
        Some(name) => draft.then(&format!("{tool} run {name}")),
        None => {
            draft.recipe.inputs =
                Inputs::Matching(|name| name.rsplit('/').next().is_some_and(|file| MANIFESTS.contains(&file)))
        }
    }
    draft.recipe.product = (!package.dependencies.is_empty()).then(|| draft.service.folder.join("node_modules"));
    Ok(Ok(command))
}
