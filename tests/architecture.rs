//! Holds the source to what `docs/architecture.md` says of it.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::Visit;

/// A module or an item, by the names that lead to it from the crate's root.
type Names = Vec<String>;

/// For each file, the other files whose items it uses.
type Imports = BTreeMap<Names, BTreeSet<Names>>;

const CRATES: [&str; 3] = ["src", "http1/src", "loadgen/src"];

/// The paths that one file names outside its tests, as they are written.
#[derive(Default)]
struct File {
    used: Vec<Names>,
    /// What each re-exported name stands for.
    exported: BTreeMap<String, Names>,
}

impl File {
    fn add_use(&mut self, mut prefix: Names, tree: &syn::UseTree, is_export: bool) {
        let (original, name) = match tree {
            syn::UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.add_use(prefix, &path.tree, is_export);
            }
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.add_use(prefix.clone(), item, is_export);
                }
                return;
            }
            syn::UseTree::Glob(_) => return self.used.push(prefix),
            syn::UseTree::Name(name) => (&name.ident, &name.ident),
            syn::UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        prefix.push(original.to_string());
        if is_export {
            self.exported.insert(name.to_string(), prefix);
        } else {
            self.used.push(prefix);
        }
    }
}

impl Visit<'_> for File {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident != "tests" {
            syn::visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_export = !matches!(item.vis, syn::Visibility::Inherited);
        self.add_use(Names::new(), &item.tree, is_export);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

/// The files of one crate, without its tests.
struct Source(BTreeMap<Names, File>);

impl Source {
    fn read(folder: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let mut files = BTreeMap::new();
        for entry in walkdir::WalkDir::new(&root) {
            let path = entry.unwrap().into_path();
            if path.extension().is_none_or(|extension| extension != "rs") {
                continue;
            }
            let relative = path.strip_prefix(&root).unwrap().with_extension("");
            let mut module: Names = relative.iter().map(|name| name.to_str().unwrap().to_owned()).collect();
            module.retain(|name| name != "mod" && name != "lib");
            if module.iter().any(|name| ["main", "tests", "testing"].contains(&name.as_str())) {
                continue;
            }
            let mut file = File::default();
            file.visit_file(&syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap());
            files.insert(module, file);
        }
        Self(files)
    }

    /// The file that defines what `path` names inside `module`, through any re-exports. `None` for another crate's item.
    fn definition(&self, module: &Names, path: &[String]) -> Option<Names> {
        let mut current = module.clone();
        for (index, name) in path.iter().enumerate() {
            let child = [current.as_slice(), std::slice::from_ref(name)].concat();
            if name == "crate" {
                current.clear();
            } else if name == "super" {
                current.pop();
            } else if self.0.contains_key(&child) {
                current = child;
            } else if let Some(original) = self.0[&current].exported.get(name) {
                return self.definition(&current, original);
            } else if name != "self" {
                return if index == 0 { None } else { Some(current) };
            }
        }
        Some(current)
    }

    fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (module, file) in &self.0 {
            let mut used: BTreeSet<_> = file.used.iter().filter_map(|path| self.definition(module, path)).collect();
            used.remove(module);
            imports.insert(module.clone(), used);
        }
        imports
    }
}

/// A row of the page's table of folders.
struct Row {
    folder: String,
    uses: BTreeSet<String>,
}

fn documented_folders() -> Vec<Row> {
    let mut rows = Vec::new();
    for line in include_str!("../docs/architecture.md").lines() {
        let Some(rest) = line.strip_prefix("| `src/") else { continue };
        let cells: Vec<_> = rest.split('|').map(str::trim).collect();
        let folder = cells[0].trim_end_matches('`').trim_end_matches(".rs").to_owned();
        let uses = cells[2].split_terminator(", ").map(String::from).collect();
        rows.push(Row { folder, uses });
    }
    rows
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for folder in CRATES {
        // Only a circle, and what leads to it, outlasts the repeated removal of files that import nothing.
        let mut imports = Source::read(folder).imports();
        assert!(imports.values().any(|used| !used.is_empty()), "no imports were found in {folder}");
        while let Some(leaf) = imports.iter().find(|(_, used)| used.is_empty()).map(|(module, _)| module.clone()) {
            imports.remove(&leaf);
            for used in imports.values_mut() {
                used.remove(&leaf);
            }
        }
        let Some(mut module) = imports.keys().next() else { continue };
        let mut chain = Vec::new();
        while !chain.contains(&module.join("::")) {
            chain.push(module.join("::"));
            module = imports[module].first().unwrap();
        }
        panic!("in {folder}, {} uses {}", chain.join(" uses "), module.join("::"));
    }
}

#[test]
fn each_folder_uses_exactly_the_folders_that_the_page_lists() {
    let mut found = BTreeMap::<String, BTreeSet<String>>::new();
    for (module, used) in Source::read("src").imports() {
        let Some(folder) = module.first() else { continue };
        let others = used.iter().filter_map(|module| module.first()).filter(|other| *other != folder);
        found.entry(folder.clone()).or_default().extend(others.cloned());
    }
    for row in documented_folders() {
        assert_eq!(found.remove(&row.folder), Some(row.uses), "src/{}: the source, then the page", row.folder);
    }
    assert!(found.is_empty(), "the page leaves out {found:?}");
}

#[test]
fn a_folder_uses_only_those_above_it_on_the_page() {
    let mut above = BTreeSet::new();
    for row in documented_folders() {
        assert!(row.uses.is_subset(&above), "src/{} uses {:?}", row.folder, row.uses.difference(&above));
        above.insert(row.folder);
    }
}

#[test]
fn only_sys_calls_linux() {
    for (module, file) in Source::read("src").0 {
        if module.first().is_some_and(|folder| folder == "sys") {
            continue;
        }
        for path in &file.used {
            let is_linux = ["libc", "rustix", "procfs"].contains(&path[0].as_str());
            assert!(!is_linux, "{} names {}", module.join("::"), path.join("::"));
        }
    }
}
