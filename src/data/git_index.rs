//! Git's index, which tells the files that a checkout wrote. We read it ourselves, since `git` runs whatever a
//! repository's settings name.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::files::Folder;

const MOST_BYTES: u64 = 64 << 20;
/// An entry begins with ten numbers from `stat`, a SHA-1 and 16 bits of flags.
const FIXED_PART: usize = 62;
const HAS_MORE_FLAGS: u8 = 0x40;

#[derive(Default)]
pub(super) struct GitIndex {
    files: HashSet<IndexedFile>,
}

/// What Git knows a file by. Each number is cut to 32 bits, as Git does.
#[derive(PartialEq, Eq, Hash)]
struct IndexedFile {
    modified_seconds: u32,
    modified_nanoseconds: u32,
    inode: u32,
    size: u32,
}

impl GitIndex {
    /// The index of the repository which holds `folder`. It is empty if there is none that we can read.
    pub fn around(folder: &Path) -> Self {
        Self::read_around(folder).unwrap_or_default()
    }

    fn read_around(folder: &Path) -> Option<Self> {
        let file = folder.ancestors().find_map(|above| Folder::open(above).ok()?.read(".git/index").ok())?;
        let mut bytes = Vec::new();
        file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        Self::parse(&bytes)
    }

    /// Whether the file is just as Git last wrote or recorded it.
    pub fn has(&self, file: &Metadata) -> bool {
        self.files.contains(&IndexedFile {
            modified_seconds: file.mtime() as u32,
            modified_nanoseconds: file.mtime_nsec() as u32,
            inode: file.ino() as u32,
            size: file.size() as u32,
        })
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let version = number(4)?;
        if !bytes.starts_with(b"DIRC") || !(2..=4).contains(&version) {
            return None;
        }
        let mut files = HashSet::new();
        let mut start = 12;
        let entry_count = number(8)?;
        for _ in 0..entry_count {
            files.insert(IndexedFile {
                modified_seconds: number(start + 8)?,
                modified_nanoseconds: number(start + 12)?,
                inode: number(start + 20)?,
                size: number(start + 36)?,
            });
            let mut name = start + FIXED_PART;
            if bytes.get(name - 2)? & HAS_MORE_FLAGS != 0 {
                name += 2;
            }
            if version == 4 {
                // A number of variable width says how much of the last name to drop.
                name += bytes.get(name..)?.iter().position(|byte| byte & 0x80 == 0)? + 1;
            }
            let length = name - start + bytes.get(name..)?.iter().position(|byte| *byte == 0)? + 1;
            start += if version == 4 { length } else { length.next_multiple_of(8) };
        }
        Some(Self { files })
    }
}
