//! Lines on their way to a file or to standard output. A thread of its own writes them, so a stall there stalls nothing else.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

const FLUSH_LIMIT: Duration = Duration::from_secs(1);
/// Lines for a file gather for this long, so that a busy proxy wakes its writer seldom.
const GATHERING: Duration = Duration::from_millis(20);
/// Beside the current file.
const KEPT_FILES: u32 = 4;

pub enum Target {
    Stdout,
    /// It is rotated at this size.
    File(PathBuf, u64),
}

/// Its thread ends when it is dropped.
pub struct Sink {
    shared: Arc<Shared>,
    /// Past this much unwritten text, lines are dropped and counted.
    backlog_bytes: usize,
}

#[derive(Default)]
struct Shared {
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    text: Vec<u8>,
    dropped_lines: u64,
    is_writing: bool,
    is_closed: bool,
}

impl Sink {
    pub fn start(target: Target, backlog_bytes: usize) -> io::Result<Self> {
        if let Target::File(path, _) = &target {
            path.parent().map_or(Ok(()), crate::files::make_folder)?;
            // Opening a named pipe would wait for its reader.
            if path.metadata().is_err() || path.is_file() || path.is_dir() {
                append_to(path)?;
            }
        }
        let shared = Arc::<Shared>::default();
        let writer = shared.clone();
        std::thread::Builder::new().name("log".into()).spawn(move || writer.write_all_to(&target))?;
        Ok(Self { shared, backlog_bytes })
    }

    /// `line` appends one whole line.
    pub fn push(&self, line: impl FnOnce(&mut Vec<u8>)) {
        let mut backlog = self.shared.backlog.lock();
        if backlog.text.is_empty() {
            self.shared.changed.notify_all();
        }
        if backlog.text.len() < self.backlog_bytes { line(&mut backlog.text) } else { backlog.dropped_lines += 1 }
    }

    pub fn dropped_lines(&self) -> u64 {
        self.shared.backlog.lock().dropped_lines
    }

    /// Waits a moment for the last lines to be written.
    pub fn finish(&self) {
        let mut backlog = self.shared.backlog.lock();
        self.shared.changed.wait_while_for(
            &mut backlog,
            |backlog| backlog.is_writing || !backlog.text.is_empty(),
            FLUSH_LIMIT,
        );
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.shared.backlog.lock().is_closed = true;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn write_all_to(&self, target: &Target) {
        let (mut backlog, mut told_of, mut pipe, mut spare) = (self.backlog.lock(), 0, None, Vec::new());
        loop {
            self.changed.wait_while(&mut backlog, |backlog| backlog.text.is_empty() && !backlog.is_closed);
            if backlog.text.is_empty() {
                return;
            }
            if matches!(target, Target::File(..)) {
                MutexGuard::unlocked(&mut backlog, || std::thread::sleep(GATHERING));
            }
            let mut text = std::mem::replace(&mut backlog.text, std::mem::take(&mut spare));
            let dropped = backlog.dropped_lines - std::mem::replace(&mut told_of, backlog.dropped_lines);
            backlog.is_writing = true;
            let written = MutexGuard::unlocked(&mut backlog, || match target {
                Target::Stdout if dropped > 0 => {
                    writeln!(text, "idlewake: {dropped} lines were dropped, because nothing read them in time")?;
                    io::stdout().write_all(&text)
                }
                Target::Stdout => io::stdout().write_all(&text),
                Target::File(path, limit) => write_to_file(path, *limit, &text, &mut pipe),
            });
            if written.is_err() {
                backlog.dropped_lines += text.iter().filter(|byte| **byte == b'\n').count() as u64;
            }
            text.clear();
            (spare, backlog.is_writing) = (text, false);
            self.changed.notify_all();
        }
    }
}

/// A file is opened anew each time, so that another program may move it. A `pipe` stays open, or its reader would see an end.
fn write_to_file(path: &Path, limit: u64, text: &[u8], pipe: &mut Option<File>) -> io::Result<()> {
    let mut file = pipe.take().map_or_else(|| append_to(path), Ok)?;
    let found = file.metadata()?;
    if let Err(error) = file.write_all(text) {
        // A full disk must not leave half a line.
        let _ = file.set_len(found.len());
        return Err(error);
    }
    if !found.is_file() {
        *pipe = Some(file);
    } else if found.len() + text.len() as u64 >= limit && !path.is_symlink() {
        let numbered =
            |number: u32| if number == 0 { path.to_owned() } else { path.with_added_extension(number.to_string()) };
        (0..KEPT_FILES).rev().for_each(|number| drop(fs::rename(numbered(number), numbered(number + 1))));
    }
    Ok(())
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_rotate_between_lines_and_the_oldest_goes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.log");
        for number in 0..13 {
            write_to_file(&path, 10, format!("{number:04}\n").as_bytes(), &mut None).unwrap();
        }
        let read = |name| fs::read_to_string(folder.path().join(name)).ok();
        assert_eq!(
            ["a.log", "a.log.1", "a.log.4", "a.log.5"].map(read),
            [Some("0012\n".into()), Some("0010\n0011\n".into()), Some("0004\n0005\n".into()), None]
        );
    }
}
