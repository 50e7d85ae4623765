//! A digest of everything that a build depends on.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use super::recipe::{Inputs, Recipe};
use crate::config::Service;
use crate::digest;
use crate::files::{DEEPEST, open_guarded};

/// What tools install or leave behind. Hidden folders are skipped too.
const SKIPPED_FOLDERS: [&str; 4] = ["node_modules", "__pycache__", "venv", "target"];

/// `None` if the build should run regardless. A deployed copy's files never change, so they are not read.
pub(super) fn of(service: &Service, recipe: &Recipe, state_folder: &Path, is_copy: bool) -> Option<String> {
    let tools: Vec<_> = recipe
        .tools
        .iter()
        .map(|tool| (tool.canonicalize().ok(), tool.metadata().and_then(|tool| tool.modified()).ok()))
        .collect();
    let settings = (&recipe.script, tools, &service.source.build_variables, &service.folder, &service.containment.user);
    let mut all = serde_json::to_string(&settings).ok()?;

    let roots = match &recipe.inputs {
        _ if is_copy => Vec::new(),
        Inputs::LeftToTool => return None,
        Inputs::Paths(paths) => paths.iter().map(|path| service.folder.join(path)).collect(),
        Inputs::All | Inputs::Matching(_) => vec![service.folder.clone()],
    };
    let is_skipped = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() > 0
            && entry.file_type().is_dir()
            && (name.starts_with('.') || SKIPPED_FOLDERS.contains(&&*name) || entry.path() == state_folder)
    };
    let walk = |root| {
        let tree = WalkDir::new(root).follow_links(true).max_depth(DEEPEST).sort_by_file_name();
        tree.into_iter().filter_entry(|entry| !is_skipped(entry) && !is_anothers_way_out(entry))
    };
    // What is missing or unreadable is so for the build as well.
    for entry in roots.iter().flat_map(walk).flatten().filter(|entry| entry.file_type().is_file()) {
        let name = entry.path().strip_prefix(&service.folder).unwrap_or(entry.path()).to_string_lossy();
        if matches!(recipe.inputs, Inputs::Matching(matters) if !matters(&name))
            || service.data.covers(Path::new(&*name))
        {
            continue;
        }
        let content = open_guarded(entry.path()).and_then(digest::of_open);
        all.extend(content.map(|content| format!("\0{name}\0{content}")));
    }
    Some(digest::of(all.as_bytes())[..16].into())
}

/// Whether this is another user's link to what is not that user's. An app could have us read the whole disk that way.
fn is_anothers_way_out(entry: &DirEntry) -> bool {
    if !entry.path_is_symlink() {
        return false;
    }
    let (Ok(link), Ok(target)) = (entry.path().symlink_metadata(), entry.metadata()) else { return true };
    target.is_dir() && ![0, crate::sys::user::own_uid(), target.uid()].contains(&link.uid())
}
