//! `.gcloudignore` and `.gitignore`.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::error::{Place, Problem};
use super::text::read_text;

/// The rules of several folders.
#[derive(Default)]
pub struct Ignored(Vec<Gitignore>);

impl Ignored {
    /// Reads the files with these `names` in each folder.
    pub fn read<'a>(folders: impl IntoIterator<Item = &'a PathBuf>, names: &[&str]) -> Result<Self, Problem> {
        let mut all = Vec::new();
        for folder in folders {
            for file in names.iter().map(|name| folder.join(name)).filter(|file| file.is_file()) {
                let mut rules = GitignoreBuilder::new(folder);
                add(&mut rules, &file, true)?;
                let rules = rules
                    .build()
                    .map_err(|error| Place::file(&file).problem(error.to_string(), "simplify its patterns"))?;
                all.push(rules);
            }
        }
        Ok(Self(all))
    }

    /// Whether a rule matches `path` itself. Callers skip an ignored folder, so the folders above it are not tried.
    pub fn has(&self, path: &Path, is_folder: bool) -> bool {
        let is_below = |rules: &&Gitignore| path.starts_with(rules.path()) && path != rules.path();
        self.0.iter().filter(is_below).any(|rules| rules.matched(path, is_folder).is_ignore())
    }
}

/// Adds the rules in `file`. As with gcloud, an included file cannot include another.
fn add(rules: &mut GitignoreBuilder, file: &Path, may_include: bool) -> Result<(), Problem> {
    for (line, number) in read_text(file)?.lines().zip(1..) {
        let place = Place::file(file).at_line(number);
        if may_include && let Some(name) = line.strip_prefix("#!include:") {
            let included = file.with_file_name(name.trim());
            if !included.is_file() {
                return Err(
                    place.problem(format!("{} is not there", included.display()), "create it, or remove the line")
                );
            }
            add(rules, &included, false)?;
        } else {
            rules.add_line(None, line).map_err(|error| place.problem(error.to_string(), "correct the pattern"))?;
        }
    }
    Ok(())
}
