//! Composer, and PHP's own web server in place of Google's `serve`.

use serde_json::Value;

use super::Entrypoint;
use crate::build::recipe::{Draft, Inputs, Planned, quoted};
use crate::config::Runtime;

/// Flexible serves the files that exist, except hidden ones, and gives the rest to the front controller.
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

pub(super) fn plan(draft: &mut Draft<'_>, runtime: &Runtime, given: Option<&str>) -> Planned<Entrypoint> {
    draft.recipe.inputs = Inputs::Paths(["composer.json", "composer.lock"].map(Into::into).into());
    let words: Vec<_> = given.unwrap_or("serve").split_whitespace().filter(|word| !word.starts_with("--")).collect();
    let command = match words[..] {
        ["serve"] if runtime.is_flexible => {
            let (root, file) = (
                runtime.document_root.as_deref().unwrap_or("."),
                runtime.front_controller.as_deref().unwrap_or("index.php"),
            );
            if !draft.has(root) {
                return Ok(Err("the folder that document_root names"));
            }
            draft.then(FLEXIBLE_ROUTER);
            draft.set("FRONT_CONTROLLER_FILE", file);
            serve(draft, root, &quoted(draft.build_folder.join("router.php")))?
        }
        ["serve"] => match ["public/index.php", "index.php"].into_iter().find(|file| draft.has(file)) {
            Some(file) => serve_standard(draft, file)?,
            None => return Ok(Err("an index.php")),
        },
        ["serve", file] | [file] if file.ends_with(".php") => serve_standard(draft, file)?,
        _ => given.unwrap_or_default().into(),
    };
    if draft.builds() && needs_composer(draft)? {
        draft.need("composer", "Composer")?;
        // The app's code names `vendor` beside itself.
        draft.then("composer install --no-dev --no-interaction --no-progress");
        draft.recipe.product = Some(draft.service.folder.join("vendor"));
    }
    Ok(Ok(command))
}

fn serve_standard(draft: &mut Draft<'_>, file: &str) -> Planned<String> {
    serve(draft, file.rsplit_once('/').map_or(".", |(folder, _)| folder), &quoted(file))
}

fn serve(draft: &mut Draft<'_>, root: &str, router: &str) -> Planned<String> {
    draft.need("php", "PHP's command-line program")?;
    // Each worker takes one request at a time. PHP refuses a count of 1.
    if draft.service.slots > 1 {
        draft.set("PHP_CLI_SERVER_WORKERS", draft.service.slots);
    }
    let settings = if draft.has("php.ini") { " -c php.ini" } else { "" };
    Ok(format!(
        "php{settings} -d variables_order=EGPCS -d display_errors=0 -d log_errors=1 -S {}:$PORT -t {} {router}",
        draft.host(),
        quoted(root)
    ))
}

/// A package's name has a slash. The rest of `require` is about PHP itself.
fn needs_composer(draft: &Draft<'_>) -> Planned<bool> {
    let manifest: Value = draft.manifest("composer.json")?;
    Ok(manifest.get("autoload").is_some()
        || manifest["require"].as_object().is_some_and(|required| required.keys().any(|name| name.contains('/'))))
}
