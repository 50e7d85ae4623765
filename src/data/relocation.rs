//! Freeing a copy from the folder that it was taken from.
//!
//! Installers leave that folder's absolute path in scripts, `.pth` files and links. In text and in links it becomes the
//! copy's path. Where that cannot be done soundly, it is noted as a dependency.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::config::{Build, Service};
use crate::sys::files::LONGEST_PATH;

const MOST_DEPENDENCIES: usize = 10;
/// Compilers record these files' paths, for stack traces.
const COMPILED_SOURCES: [&str; 9] = ["c", "cc", "cpp", "cxx", "h", "hpp", "go", "rs", "s"];

pub(super) struct Relocation<'a> {
    from: &'a Path,
    to: &'a Path,
    /// Whether every version is meant to use this very path.
    stays: &'a dyn Fn(&Path) -> bool,
    /// Files whose text now names the copy.
    pub rewritten: Vec<PathBuf>,
    /// Each dependency is a cause with its remedy.
    pub dependencies: Vec<String>,
}

/// A place where some bytes name the original folder, or something in it.
struct Mention {
    start: usize,
    path: PathBuf,
}

impl<'a> Relocation<'a> {
    pub fn new(from: &'a Path, to: &'a Path, stays: &'a dyn Fn(&Path) -> bool) -> Self {
        Self { from, to, stays, rewritten: Vec::new(), dependencies: Vec::new() }
    }

    /// Notes each setting that names the original. No value is quoted, since it may be a secret.
    pub fn check_settings(&mut self, service: &Service) {
        let source = &service.source;
        let mut settings = Vec::from_iter(source.entrypoint.iter().map(|command| ("entrypoint", command)));
        if let Build::Command { script, .. } = &source.build {
            settings.push(("build", script));
        }
        settings.extend(source.release.iter().map(|release| ("release", &release.command)));
        let variables = service.variables.values.iter().chain(&source.build_variables);
        settings.extend(variables.map(|(name, value)| (name.as_str(), value)));
        for (name, value) in settings {
            let may_have_urls = name != "entrypoint" && !name.ends_with("PATH");
            if !self.mentions(value.as_bytes(), may_have_urls).is_empty() {
                self.depend(format!("`{name}` names it; write a relative path, or list the path under `persist`"));
            }
        }
    }

    /// What the copy of the file at `inner` holds.
    pub fn file(&mut self, inner: &Path, content: Vec<u8>) -> Vec<u8> {
        let may_have_urls = inner.extension().is_none_or(|ending| ending != "pth");
        let mentions = self.mentions(&content, may_have_urls);
        if mentions.is_empty() {
            return content;
        }
        let is_sound = if content.contains(&0) {
            if !mentions.iter().any(|mention| matters_in_binary(inner, &content, mention)) {
                return content;
            }
            false
        } else {
            // The copy's path must need no quoting, whatever the file's language.
            self.to.as_os_str().as_bytes().iter().all(|byte| is_in_path(*byte))
                && !mentions.iter().any(|mention| follows_its_length(&content[..mention.start]))
        };
        if !is_sound {
            let remedy = "list it in .gcloudignore, and let `build` make it if the app needs it";
            self.depend(format!("{} names it, and cannot be rewritten; {remedy}", inner.display()));
            return content;
        }
        let mut moved = Vec::with_capacity(content.len());
        let mut done = 0;
        for mention in mentions {
            moved.extend(&content[done..mention.start]);
            moved.extend(self.to.as_os_str().as_bytes());
            done = mention.start + self.from.as_os_str().len();
        }
        moved.extend(&content[done..]);
        self.rewritten.push(inner.into());
        moved
    }

    /// Where the copy of the link at `inner` leads. A link within the original must lead into the copy, and one that
    /// leaves it must still arrive.
    pub fn link(&mut self, inner: &Path, target: PathBuf) -> PathBuf {
        let named = normalized(&self.from.join(inner).join("..").join(&target));
        // Resolved only to learn whether a way round, such as `current -> releases/7`, comes back in.
        let real = self.from.join(inner).canonicalize().unwrap_or_else(|_| named.clone());
        let end = if real.starts_with(self.from) || !named.starts_with(self.from) { &real } else { &named };
        if (self.stays)(end) {
            return end.clone();
        }
        if let Ok(within) = end.strip_prefix(self.from) {
            return Path::new(&"../".repeat(inner.iter().count() - 1)).join(".").join(within);
        }
        if target.is_absolute() {
            return target;
        }
        // What a relative link finds beside the folder is part of the same checkout, and is edited with it.
        if real == named && real.exists() {
            self.depend(format!(
                "{} is a link to {}, beside it; move that in, list the link under `persist`, or make the link absolute",
                inner.display(),
                target.display()
            ));
        }
        real
    }

    fn depend(&mut self, cause: String) {
        if self.dependencies.len() < MOST_DEPENDENCIES {
            self.dependencies.push(cause);
        }
    }

    /// A folder such as `/app` reads like a URL's path. Where the text `may_have_urls`, it counts only with the name of
    /// something that is in it.
    fn mentions(&self, text: &[u8], may_have_urls: bool) -> Vec<Mention> {
        let folder = self.from.as_os_str().as_bytes();
        let is_ambiguous = may_have_urls && self.from.iter().count() <= 2;
        let mut mentions = Vec::new();
        let mut next = 0;
        while let Some(offset) = text[next..].iter().position(|byte| *byte == b'/') {
            let start = next + offset;
            next = start + 1;
            let Some(rest) = text[start..].strip_prefix(folder) else { continue };
            let length = rest.iter().take(LONGEST_PATH).take_while(|byte| is_in_path(**byte)).count();
            let rest = &rest[..length];
            if !begins_a_path(&text[..start]) || rest.first().is_some_and(|byte| *byte != b'/') {
                continue;
            }
            next = start + folder.len();
            let path = normalized(Path::new(OsStr::from_bytes(&text[start..next + rest.len()])));
            let is_doubtful = is_ambiguous && (path == self.from || !path.exists());
            if path.starts_with(self.from) && !is_doubtful && !(self.stays)(&path) {
                mentions.push(Mention { start, path });
            }
        }
        mentions
    }
}

fn is_in_path(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"/._-+@~".contains(&byte)
}

/// Whether a slash after this text starts a path, as in `file://`, `-I` and `${DIR:-`, and is not within a longer one.
fn begins_a_path(before: &[u8]) -> bool {
    match before {
        [] | [.., b'/'] | [.., b':', b'-'] | [.., b' ' | b'"' | b'\'', b'-', _] => true,
        [.., last] => !is_in_path(*last),
    }
}

/// Whether a string after this text has its length before it, as in `s:9:"/srv/shop"`, which PHP serializes.
fn follows_its_length(before: &[u8]) -> bool {
    matches!(before, [.., b'0'..=b'9', b':', b'"'])
}

/// Compiled code and tools' hidden caches record where they were made, and never go there.
fn matters_in_binary(inner: &Path, content: &[u8], mention: &Mention) -> bool {
    let has_ending =
        |path: &Path, endings: &[&str]| endings.iter().any(|known| path.extension() == Some(known.as_ref()));
    if !mention.path.exists() || has_ending(&mention.path, &COMPILED_SOURCES) {
        return false;
    }
    if content.starts_with(b"\x7fELF") {
        return is_loaded(content, mention.start).unwrap_or(true);
    }
    let is_hidden = inner.iter().any(|name| name.as_bytes().starts_with(b"."));
    !is_hidden && !has_ending(inner, &["pyc", "a", "rlib", "rmeta"])
}

/// Whether a byte of a 64-bit, little-endian ELF file is mapped when it runs. Its debugging data is not.
fn is_loaded(elf: &[u8], offset: usize) -> Option<bool> {
    const PT_LOAD: usize = 1;
    let number = |at: usize, width: usize| {
        Some(elf.get(at..at.checked_add(width)?)?.iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
    };
    if elf.get(4..6)? != [2, 1] {
        return None;
    }
    let first_header = number(32, 8)?;
    let header_size = number(54, 2)?;
    let header_count = number(56, 2)?;
    for index in 0..header_count {
        let header = first_header.checked_add(index * header_size)?;
        if number(header, 4)? == PT_LOAD {
            let start = number(header + 8, 8)?;
            let length = number(header + 32, 8)?;
            if offset >= start && offset - start < length {
                return Some(true);
            }
        }
    }
    Some(false)
}

/// The path with each `..` taken out, and no link followed.
fn normalized(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(from: &str, text: &str) -> String {
        let stays = |path: &Path| path.ends_with("shared.db");
        let mut relocation = Relocation::new(Path::new(from), Path::new("/copy/v2"), &stays);
        String::from_utf8(relocation.file(Path::new("file"), text.into())).unwrap()
    }

    #[test]
    fn only_the_folder_itself_is_rewritten() {
        assert_eq!(moved("/srv/shop", "#!/srv/shop/venv/bin/python"), "#!/copy/v2/venv/bin/python");
        assert_eq!(moved("/srv/shop", "file:///srv/shop:/srv/shop/a"), "file:///copy/v2:/copy/v2/a");
        for kept in ["/srv/shop2", "/old/srv/shop", "/srv/shop/shared.db", "/srv/shop/../other"] {
            assert_eq!(moved("/srv/shop", kept), kept);
        }
        assert_eq!(moved("/app", "route('/app', '/app/no-such-page')"), "route('/app', '/app/no-such-page')");
    }
}
