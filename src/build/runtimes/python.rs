//! A virtual environment, with gunicorn in it.

use crate::build::draft::{RecipeDraft, StartWith, quoted};
use crate::build::error::PlanError;
use crate::build::recipe::Inputs;
use crate::config::Runtime;

/// Lists the dependencies in pyproject.toml. Installing the project itself would leave files in its folder.
const LIST_DEPENDENCIES: &str = r#"python -c 'import tomllib
project = tomllib.load(open("pyproject.toml", "rb")).get("project", {})
print(*project.get("dependencies", []), sep="\n")' > "$BUILD_DIR/requirements.txt""#;

pub(super) fn plan(draft: &mut RecipeDraft<'_>, runtime: &Runtime) -> Result<StartWith, PlanError> {
    let command = match draft.given_entrypoint() {
        Some(command) => command.into(),
        // Gunicorn's timeout is off, because the proxy limits a request's time.
        None if draft.has("main.py") || draft.has("main/__init__.py") => {
            format!("gunicorn --bind {}:$PORT --threads {} --timeout 0 main:app", draft.host(), draft.service.slots)
        }
        None => return Ok(StartWith::Nothing { expected: "a main.py with `app` in it" }),
    };
    draft.set_variable("PYTHONUNBUFFERED", 1);
    let uses_gunicorn = command.contains("gunicorn");
    let lacks_gunicorn = uses_gunicorn && draft.find_tool("gunicorn").is_none();
    let has_dependencies = draft.has("requirements.txt") || draft.has("pyproject.toml");
    if draft.wants_runtime_build() && (has_dependencies || lacks_gunicorn) {
        make_environment(draft, runtime)?;
        install_packages(draft, uses_gunicorn);
    }
    Ok(StartWith::Command(command))
}

/// The environment has the runtime's version of Python if that is installed, and otherwise `python3`.
fn make_environment(draft: &mut RecipeDraft<'_>, runtime: &Runtime) -> Result<(), PlanError> {
    let wanted = match &runtime.version {
        Some(version) => format!("python{version}"),
        None => "python3".into(),
    };
    let found = if draft.find_tool(&wanted).is_some() { &wanted } else { "python3" };
    draft.require_tool(found, "Python 3")?;
    // The script tries the program first, because a version manager has stubs for versions that it cannot run.
    draft.add_step(&format!(r#"python={}; "$python" -c '' 2>/dev/null || python=python3"#, quoted(&wanted)));
    draft.add_step(&format!(r#"echo "$("$python" --version), for runtime "{}"#, quoted(&runtime.name)));
    draft.add_step(r#""$python" -m venv "$BUILD_DIR/venv"; hash -r"#);
    draft.bin_folders.push(draft.build_folder.join("venv/bin"));
    draft.set_variable("VIRTUAL_ENV", draft.build_folder.join("venv").display());
    draft.set_variable("PYTHONPYCACHEPREFIX", draft.build_folder.join("pycache").display());
    Ok(())
}

fn install_packages(draft: &mut RecipeDraft<'_>, uses_gunicorn: bool) {
    if draft.has("requirements.txt") {
        draft.add_step("python -m pip install --progress-bar off -r requirements.txt");
    } else if draft.has("pyproject.toml") {
        draft.add_step(LIST_DEPENDENCIES);
        draft.add_step(r#"python -m pip install --progress-bar off -r "$BUILD_DIR/requirements.txt""#);
    }
    if uses_gunicorn {
        draft.add_step(r#"[ -e "$BUILD_DIR/venv/bin/gunicorn" ] || python -m pip install --progress-bar off gunicorn"#);
    }
    draft.recipe.inputs = Inputs::Matching(lists_dependencies);
    draft.set_variable("PIP_DISABLE_PIP_VERSION_CHECK", 1);
}

fn lists_dependencies(path: &str) -> bool {
    let is_for_pip = path.ends_with(".txt") && (path.contains("requirements") || path.contains("constraints"));
    is_for_pip || path == "pyproject.toml"
}
