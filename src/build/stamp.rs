//! A digest of everything that a build depends on.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256};
use walkdir::{DirEntry, WalkDir};

use super::recipe::{Inputs, Recipe};
use crate::config::Service;

/// What tools install or leave behind. Hidden folders are skipped too.
const SKIPPED_FOLDERS: [&str; 4] = ["node_modules", "__pycache__", "venv", "target"];

/// `None` if the build should run regardless. A deployed copy's files never change, so they are not read.
pub(super) fn of(service: &Service, recipe: &Recipe, state_folder: &Path, is_copy: bool) -> Option<String> {
    let mut digest = Context::new(&SHA256);
    let tools: Vec<_> = recipe
        .tools
        .iter()
        .map(|tool| (tool.canonicalize().ok(), tool.metadata().and_then(|tool| tool.modified()).ok()))
        .collect();
    let settings = (&recipe.script, tools, &service.source.build_variables, &service.folder, &service.containment.user);
    digest.update(&serde_json::to_vec(&settings).ok()?);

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
        WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(|entry| !is_skipped(entry))
    };
    // What is missing or unreadable is so for the build as well.
    for entry in roots.iter().flat_map(walk).flatten().filter(|entry| entry.file_type().is_file()) {
        let name = entry.path().strip_prefix(&service.folder).unwrap_or(entry.path()).to_string_lossy();
        if matches!(recipe.inputs, Inputs::Matching(matters) if !matters(&name))
            || service.data.covers(Path::new(&*name))
        {
            continue;
        }
        let Ok(mut file) = File::open(entry.path()).map(BufReader::new) else { continue };
        digest.update(format!("\0{name}\0").as_bytes());
        while let piece @ [_, ..] = file.fill_buf().ok()? {
            digest.update(piece);
            let length = piece.len();
            file.consume(length);
        }
    }
    Some(digest.finish().as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect())
}
