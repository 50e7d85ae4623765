//! `node_modules`, the build script and the start script. Modules are found only beside the code, so they go there.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use crate::build::draft::{RecipeDraft, StartWith, quoted};
use crate::build::error::PlanError;
use crate::build::recipe::Inputs;

const MANIFESTS: [&str; 6] =
    ["package.json", "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", ".npmrc"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct PackageJson {
    name: String,
    version: String,
    main: Option<String>,
    scripts: HashMap<String, String>,
    dependencies: HashMap<String, Value>,
    workspaces: Option<Value>,
}

impl PackageJson {
    /// The name of the script that builds the app. An empty `gcp-build` is Google's way to say that none does.
    fn build_script(&self) -> Option<&'static str> {
        let name = if self.scripts.contains_key("gcp-build") { "gcp-build" } else { "build" };
        if self.scripts.get(name)?.is_empty() { None } else { Some(name) }
    }
}

pub(super) fn plan(draft: &mut RecipeDraft<'_>) -> Result<StartWith, PlanError> {
    let package: PackageJson = draft.manifest("package.json")?;
    let command = if let Some(command) = draft.given_entrypoint() {
        command.into()
    } else if let Some(command) = default_command(draft, &package) {
        draft.require_tool("node", "Node.js")?;
        draft.set_variable("npm_package_name", &package.name);
        draft.set_variable("npm_package_version", &package.version);
        command
    } else {
        return Ok(StartWith::Nothing { expected: "a start script in package.json, a server.js" });
    };
    draft.bin_folders.push(draft.service.folder.join("node_modules/.bin"));

    let has_packages = !package.dependencies.is_empty() || package.workspaces.is_some();
    if draft.wants_runtime_build() && (has_packages || package.build_script().is_some()) {
        add_build(draft, &package)?;
    }
    Ok(StartWith::Command(command))
}

fn default_command(draft: &RecipeDraft<'_>, package: &PackageJson) -> Option<String> {
    if let Some(start) = package.scripts.get("start") {
        // The script runs without npm where it can, since npm takes longer to start than most apps do.
        let needs_npm = package.scripts.contains_key("prestart") || start.contains("npm_");
        return Some(if needs_npm { "npm start".into() } else { start.clone() });
    }
    let file = ["server.js"].into_iter().chain(package.main.as_deref()).find(|file| draft.has(file))?;
    Some(format!("node {}", quoted(file)))
}

fn add_build(draft: &mut RecipeDraft<'_>, package: &PackageJson) -> Result<(), PlanError> {
    let build_script = package.build_script();
    let (manager, options) = if draft.has("yarn.lock") {
        ("yarn", "--frozen-lockfile")
    } else if draft.has("pnpm-lock.yaml") {
        ("pnpm", "--frozen-lockfile")
    } else if build_script.is_some() {
        ("npm", "--no-save --no-audit --no-fund")
    } else {
        // In a developer's own folder, `--omit=dev` would remove the development packages that are there.
        ("npm", "--no-save --no-audit --no-fund $([ -d node_modules ] || echo --omit=dev)")
    };
    draft.require_tool("node", "Node.js")?;
    draft.require_tool(manager, "it, as the project's lock file calls for")?;
    draft.add_step(&format!("{manager} install {options}"));
    match build_script {
        Some(name) => draft.add_step(&format!("{manager} run {name}")),
        None => draft.recipe.inputs = Inputs::Matching(is_manifest),
    }
    if !package.dependencies.is_empty() {
        draft.recipe.product = Some(draft.service.folder.join("node_modules"));
    }
    Ok(())
}

fn is_manifest(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| MANIFESTS.contains(&name))
}
