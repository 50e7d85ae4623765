//! `includes`: other files' handlers and variables, folded into a service file's tree.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::config::error::Result;
use crate::config::section::Field;
use crate::config::yaml::{self, MapEntry, Node, Value};

const MOST_FILES: usize = 100;
const ALLOWED: &[&str] = &[
    "name",
    "handlers",
    "env_variables",
    "build_env_variables",
    "includes",
    "builtins",
    "skip_files",
    "manual_scaling",
    "admin_console",
    "vm",
    "vm_settings",
    "beta_settings",
];

pub(in crate::config) fn expand(mut root: Node) -> Result<Node> {
    let file = root.place.file.clone();
    let mut seen = HashSet::new();
    if let Ok(real_path) = file.canonicalize() {
        seen.insert(real_path);
    }
    fold_into(&mut root, &file, &mut seen)?;
    Ok(root)
}

/// Merges into `including` every file that it lists, but for those that have been `seen`.
fn fold_into(including: &mut Node, app_file: &Path, seen: &mut HashSet<PathBuf>) -> Result<()> {
    let listed =
        Field::root(including).entries()?.into_iter().find(|field| field.key == "includes" && !field.is_null());
    let Some(listed) = listed else { return Ok(()) };
    let files = listed.list(|item| locate(item, app_file))?;
    let mut handlers_ahead = 0;
    for file in files {
        if !seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
            continue;
        }
        if seen.len() > MOST_FILES {
            return Err(including.place.problem(format!("over {MOST_FILES} files are included"), "join some of them"));
        }
        let mut included = yaml::read(&file)?;
        Field::root(&included).section(ALLOWED)?;
        fold_into(&mut included, app_file, seen)?;
        if let (Value::Map(own), Value::Map(entries)) = (&mut including.value, included.value) {
            for entry in entries.into_iter().filter(|entry| !matches!(&*entry.key, "name" | "includes")) {
                merge(own, entry, &mut handlers_ahead);
            }
        }
    }
    Ok(())
}

/// Looks beside the including file, and then beside the service file. A folder stands for its `include.yaml`.
fn locate(item: Field<'_>, app_file: &Path) -> Result<PathBuf> {
    let text = item.text()?;
    let candidates = [&*item.place.file, app_file].map(|beside| beside.with_file_name(text));
    let found = candidates.into_iter().flat_map(|path| [path.join("include.yaml"), path]).find(|path| path.is_file());
    found.ok_or_else(|| item.problem(format!("`{text}`, which is not there"), "create it, or remove the line"))
}

/// `handlers_ahead` counts the included handlers that already stand before the file's own.
fn merge(own: &mut Vec<MapEntry>, entry: MapEntry, handlers_ahead: &mut usize) {
    own.retain(|own| own.key != entry.key || !matches!(own.node.value, Value::Null));
    let Some(index) = own.iter().position(|own| own.key == entry.key) else {
        if !matches!(entry.node.value, Value::List(_)) {
            own.push(entry);
            return;
        }
        // A list is merged into an empty one, so that its handlers are placed and counted like any others.
        own.push(MapEntry {
            node: Node { place: entry.node.place.clone(), value: Value::List(Vec::new()) },
            ..entry.clone()
        });
        return merge(own, entry, handlers_ahead);
    };
    if entry.key == "manual_scaling" {
        if instances(&entry.node) > instances(&own[index].node) {
            own[index] = entry;
        }
        return;
    }
    match (&mut own[index].node.value, entry.node.value) {
        // The included value wins.
        (Value::Map(own), Value::Map(included)) => {
            let overridden: HashSet<_> = included.iter().map(|entry| &entry.key).collect();
            own.retain(|entry| !overridden.contains(&entry.key));
            own.extend(included);
        }
        (Value::List(own), Value::List(included)) if entry.key == "handlers" => {
            let (tail, head): (Vec<_>, Vec<_>) = included
                .into_iter()
                .partition(|handler| child(handler, "position").is_some_and(|field| field.is("tail")));
            let at = *handlers_ahead;
            *handlers_ahead += head.len();
            own.splice(at..at, head);
            own.extend(tail);
        }
        (Value::List(own), Value::List(included)) => own.extend(included),
        _ => {}
    }
}

fn child<'a>(node: &'a Node, key: &str) -> Option<Field<'a>> {
    Field::root(node).entries().ok()?.into_iter().find(|field| field.key == key)
}

fn instances(block: &Node) -> Option<u32> {
    child(block, "instances")?.text().ok()?.parse().ok()
}
