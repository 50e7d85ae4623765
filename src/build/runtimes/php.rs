//! Composer, and PHP's own web server in place of Google's `serve`.

use serde_json::Value;

use crate::build::draft::{RecipeDraft, StartWith, quoted};
use crate::build::error::PlanError;
use crate::build::recipe::Inputs;
use crate::config::Runtime;

/// The flexible environment serves the files that exist, except hidden ones. The rest goes to the front controller.
const FLEXIBLE_ROUTER: &str = r#"cat > "$BUILD_DIR/router.php" <<'END'
<?php
if (strpos(preg_replace('~/\.well-known/~', '/', rawurldecode(strtok($_SERVER['REQUEST_URI'], '?'))), '/.') !== false) {
    http_response_code(404);
} elseif (is_file($_SERVER['SCRIPT_FILENAME']) && $_SERVER['SCRIPT_FILENAME'] !== __FILE__
    && strpos($_SERVER['REQUEST_URI'], $_SERVER['SCRIPT_NAME']) === 0) {
    return false;
} else {
    require $_SERVER['DOCUMENT_ROOT'] . '/' . getenv('FRONT_CONTROLLER_FILE');
}
END"#;

pub(super) fn plan(draft: &mut RecipeDraft<'_>, runtime: &Runtime) -> Result<StartWith, PlanError> {
    draft.recipe.inputs = Inputs::Paths(vec!["composer.json".into(), "composer.lock".into()]);
    let entrypoint = draft.given_entrypoint().unwrap_or("serve");
    let words: Vec<_> = entrypoint.split_whitespace().filter(|word| !word.starts_with("--")).collect();
    let command = match words[..] {
        ["serve"] if runtime.is_flexible => {
            let root = runtime.document_root.as_deref().unwrap_or(".");
            if !draft.has(root) {
                return Ok(StartWith::Nothing { expected: "the folder that document_root names" });
            }
            draft.add_step(FLEXIBLE_ROUTER);
            draft.set_variable("FRONT_CONTROLLER_FILE", runtime.front_controller.as_deref().unwrap_or("index.php"));
            server_command(draft, root, &quoted(draft.build_folder.join("router.php")))?
        }
        ["serve"] => match ["public/index.php", "index.php"].into_iter().find(|file| draft.has(file)) {
            Some(file) => standard_command(draft, file)?,
            None => return Ok(StartWith::Nothing { expected: "an index.php" }),
        },
        ["serve", file] | [file] if file.ends_with(".php") => standard_command(draft, file)?,
        _ => entrypoint.into(),
    };
    if draft.wants_runtime_build() && needs_composer(draft)? {
        draft.require_tool("composer", "Composer")?;
        draft.add_step("composer install --no-dev --no-interaction --no-progress");
        // The packages go beside the code, since the app loads them from there.
        draft.recipe.product = Some(draft.service.folder.join("vendor"));
    }
    Ok(StartWith::Command(command))
}

/// The standard environment gives every request to the front controller.
fn standard_command(draft: &mut RecipeDraft<'_>, front_controller: &str) -> Result<String, PlanError> {
    let root = front_controller.rsplit_once('/').map_or(".", |(folder, _)| folder);
    server_command(draft, root, &quoted(front_controller))
}

fn server_command(draft: &mut RecipeDraft<'_>, root: &str, router: &str) -> Result<String, PlanError> {
    draft.require_tool("php", "PHP's command-line program")?;
    // Each worker takes one request at a time. PHP refuses a count of 1.
    if draft.service.slots > 1 {
        draft.set_variable("PHP_CLI_SERVER_WORKERS", draft.service.slots);
    }
    let settings = if draft.has("php.ini") { " -c php.ini" } else { "" };
    Ok(format!(
        "php{settings} -d variables_order=EGPCS -d display_errors=0 -d log_errors=1 -S {}:$PORT -t {} {router}",
        draft.host(),
        quoted(root)
    ))
}

fn needs_composer(draft: &RecipeDraft<'_>) -> Result<bool, PlanError> {
    let manifest: Value = draft.manifest("composer.json")?;
    // A package's name has a slash. The rest of `require` is about PHP itself.
    let has_packages =
        manifest["require"].as_object().is_some_and(|required| required.keys().any(|name| name.contains('/')));
    Ok(has_packages || manifest.get("autoload").is_some())
}
