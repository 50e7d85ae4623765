//! `.gcloudignore` and `.gitignore`.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{Place, Problem, read_text};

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
                all.push(
                    rules
                        .build()
                        .map_err(|error| Place::file(&file).problem(error.to_string(), "simplify its patterns"))?,
                );
            }
        }
        Ok(Self(all))
    }

    /// The caller does not look inside a folder that is ignored.
    pub fn has(&self, path: &Path, is_folder: bool) -> bool {
        let is_below = |rules: &&Gitignore| path.starts_with(rules.path()) && path != rules.path();
        self.0.iter().filter(is_below).any(|rules| rules.matched(path, is_folder).is_ignore())
    }
}

/// As gcloud has it, an included file includes nothing.
fn add(rules: &mut GitignoreBuilder, file: &Path, may_include: bool) -> Result<(), Problem> {
    for (line, number) in read_text(file)?.lines().zip(1..) {
        let place = Place::file(file).at_line(number);
        match line.strip_prefix("#!include:").filter(|_| may_include).map(|name| file.with_file_name(name.trim())) {
            Some(other) if other.is_file() => add(rules, &other, false)?,
            Some(other) => {
                return Err(place.problem(format!("{} is not there", other.display()), "create it, or remove the line"));
            }
            None => {
                _ = rules
                    .add_line(None, line)
                    .map_err(|error| place.problem(error.to_string(), "correct the pattern"))?
            }
        }
    }
    Ok(())
}
