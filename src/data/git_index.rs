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

/// Each file's modification time in seconds and nanoseconds, its inode and its size, cut to 32 bits as Git does.
#[derive(Default)]
pub(super) struct GitIndex(HashSet<[u32; 4]>);

impl GitIndex {
    /// That of the repository which holds `folder`. It is empty if there is none that we can read.
    pub fn around(folder: &Path) -> Self {
        let file = folder.ancestors().find_map(|above| Folder::open(above).ok()?.read(".git/index").ok());
        let mut bytes = Vec::new();
        let read = file.and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes).ok());
        read.and_then(|_| Self::parse(&bytes)).unwrap_or_default()
    }

    /// Whether the file is just as Git last wrote or recorded it.
    pub fn has(&self, file: &Metadata) -> bool {
        self.0.contains(&[file.mtime() as u32, file.mtime_nsec() as u32, file.ino() as u32, file.size() as u32])
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let version = number(4)?;
        if !bytes.starts_with(b"DIRC") || !(2..=4).contains(&version) {
            return None;
        }
        let mut files = HashSet::new();
        let mut start = 12;
        for _ in 0..number(8)? {
            files.insert([number(start + 8)?, number(start + 12)?, number(start + 20)?, number(start + 36)?]);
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
        Some(Self(files))
    }
}
