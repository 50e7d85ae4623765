//! The main package, compiled to a program named `main`.

use super::Entrypoint;
use crate::build::recipe::{Draft, Inputs, Planned, quoted};
use crate::config::Runtime;

pub(super) fn plan(draft: &mut Draft<'_>, runtime: &Runtime, given: Option<&str>) -> Planned<Entrypoint> {
    let mut files = draft.service.folder.read_dir().into_iter().flatten().flatten();
    let has_source =
        runtime.main.is_some() || files.any(|file| file.path().extension().is_some_and(|kind| kind == "go"));
    if !draft.builds() || !has_source {
        return Ok(given.map(Into::into).ok_or("Go source to build, `main`"));
    }
    draft.need("go", "Go")?;
    let package = match runtime.main.as_deref() {
        Some(folder) if draft.has(folder) => format!("./{folder}"),
        import_path => import_path.unwrap_or(".").into(),
    };
    // `auto` also builds the older samples, which have no go.mod.
    draft.then(&format!("GO111MODULE=auto go build -buildvcs=false -o \"$BUILD_DIR/bin/main\" {}", quoted(package)));
    draft.recipe.inputs = Inputs::LeftToTool;
    draft.bin_folders.push(draft.build_folder.join("bin"));
    Ok(Ok(given.unwrap_or("main").into()))
}
