//! A file of results, which replaces an earlier one only when it is whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

/// Dropping the file unsaved leaves the path as it was.
pub struct OutputFile {
    path: PathBuf,
    writer: BufWriter<File>,
    /// The file that is written until `save`. A pipe or a device has none: it has nothing to lose.
    draft: Option<PathBuf>,
}

impl OutputFile {
    /// Fails if the path cannot be written, so call it before the work.
    pub fn prepare(path: &Path) -> anyhow::Result<Self> {
        Self::open(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path) -> io::Result<Self> {
        let mut path = path.to_owned();
        let mut permissions = None;
        match File::options().append(true).open(&path) {
            Ok(file) => {
                let metadata = file.metadata()?;
                if !metadata.is_file() {
                    return Ok(Self { path, writer: BufWriter::new(file), draft: None });
                }
                // A link stays, and the file behind it is replaced.
                path = path.canonicalize()?;
                permissions = Some(metadata.permissions());
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.to_string_lossy().ends_with('/') => {}
            Err(error) => return Err(error),
        }
        let draft = path.with_file_name(format!(".idlewake-{:016x}.draft", fastrand::u64(..)));
        let output = Self { path, writer: BufWriter::new(File::create_new(&draft)?), draft: Some(draft) };
        if let Some(permissions) = permissions {
            output.writer.get_ref().set_permissions(permissions)?;
        }
        Ok(output)
    }

    pub fn save_text(mut self, text: &str) -> anyhow::Result<()> {
        self.write_all(text.as_bytes()).with_context(|| format!("cannot write {}", self.path.display()))?;
        self.save()
    }

    pub fn save(mut self) -> anyhow::Result<()> {
        self.put_in_place().with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn put_in_place(&mut self) -> io::Result<()> {
        self.writer.flush()?;
        if let Some(draft) = &self.draft {
            self.writer.get_ref().sync_all()?;
            fs::rename(draft, &self.path)?;
        }
        self.draft = None;
        Ok(())
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if let Some(draft) = &self.draft {
            let _ = fs::remove_file(draft);
        }
    }
}
