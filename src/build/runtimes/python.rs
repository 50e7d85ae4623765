//! A virtual environment, with gunicorn in it.

use super::Entrypoint;
use crate::build::recipe::{Draft, Inputs, Planned, quoted};
use crate::config::Runtime;

/// Installing the project itself would leave files in its folder.
const LIST_DEPENDENCIES: &str = r#"python -c 'import tomllib
project = tomllib.load(open("pyproject.toml", "rb")).get("project", {})
print(*project.get("dependencies", []), sep="\n")' > "$BUILD_DIR/requirements.txt""#;

pub(super) fn plan(draft: &mut Draft<'_>, runtime: &Runtime, given: Option<&str>) -> Planned<Entrypoint> {
    let command = match given {
        Some(command) => command.into(),
        // We limit a request's time ourselves.
        None if draft.has("main.py") || draft.has("main/__init__.py") => {
            format!("gunicorn --bind {}:$PORT --threads {} --timeout 0 main:app", draft.host(), draft.service.slots)
        }
        None => return Ok(Err("a main.py with `app` in it")),
    };
    draft.set("PYTHONUNBUFFERED", 1);
    let uses_gunicorn = command.contains("gunicorn");
    let requirements = ["requirements.txt", "pyproject.toml"].into_iter().find(|name| draft.has(name));
    if !draft.builds() || (requirements.is_none() && (!uses_gunicorn || draft.find("gunicorn").is_some())) {
        return Ok(Ok(command));
    }

    let exact = runtime.version.as_ref().map(|version| format!("python{version}"));
    if exact.as_ref().is_none_or(|exact| draft.need(exact, "it").is_err()) {
        draft.need("python3", "Python 3")?;
    }
    // A version manager has stubs for versions that it cannot run, so we try it.
    draft.then(&format!(
        "python={}; \"$python\" -c '' 2>/dev/null || python=python3",
        quoted(exact.as_deref().unwrap_or("python3"))
    ));
    draft.then(&format!("echo \"$(\"$python\" --version), for runtime \"{}", quoted(&runtime.name)));
    draft.then(r#""$python" -m venv "$BUILD_DIR/venv"; hash -r"#);
    match requirements {
        Some("requirements.txt") => draft.then("python -m pip install --progress-bar off -r requirements.txt"),
        Some(_) => {
            draft.then(LIST_DEPENDENCIES);
            draft.then(r#"python -m pip install --progress-bar off -r "$BUILD_DIR/requirements.txt""#);
        }
        None => {}
    }
    if uses_gunicorn {
        draft.then(r#"[ -e "$BUILD_DIR/venv/bin/gunicorn" ] || python -m pip install --progress-bar off gunicorn"#);
    }
    draft.recipe.inputs = Inputs::Matching(|name| {
        name == "pyproject.toml"
            || (name.ends_with(".txt") && (name.contains("requirements") || name.contains("constraints")))
    });
    draft.bin_folders.push(draft.build_folder.join("venv/bin"));
    draft.set("VIRTUAL_ENV", draft.build_folder.join("venv").display());
    draft.set("PYTHONPYCACHEPREFIX", draft.build_folder.join("pycache").display());
    draft.set("PIP_DISABLE_PIP_VERSION_CHECK", 1);
    Ok(Ok(command))
}
