//! An instance's data folder, and its private temporary one.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::Path;

use crate::launcher::local::job::Job;

/// Removes the temporary folder when dropped.
pub(super) struct Folders<'a>(&'a Path);

pub(super) fn prepare(job: &Job) -> io::Result<Folders<'_>> {
    let make = |path: &Path, may_exist| {
        let made = DirBuilder::new().mode(0o700).recursive(may_exist).create(path);
        made.and_then(|()| {
            job.account.as_ref().map_or(Ok(()), |account| chown(path, Some(account.uid), Some(account.gid)))
        })
        .map_err(|error| io::Error::other(format!("cannot make {}: {error}", path.display())))
    };
    make(&job.data_folder, true)?;
    job.own_folder.iter().try_for_each(|folder| make(folder, true))?;
    // Anyone can write beside it, so a folder that is already there is not ours to use.
    make(&job.temporary_folder, false)?;
    Ok(Folders(&job.temporary_folder))
}

impl Drop for Folders<'_> {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(self.0);
    }
}
