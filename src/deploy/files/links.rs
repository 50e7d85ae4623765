//! The links from a version's folder to the data that it shares.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context as _, bail, ensure};

use super::{Places, writes};
use crate::deploy::record::Homes;
use crate::deploy::versions::{Version, Versions};

/// For a version that is about to have traffic.
pub(in crate::deploy) fn link_version(places: &Places, homes: &Homes, version: &Version) -> anyhow::Result<()> {
    link(places, homes, &version.pool.service.folder, Some(version))
}

/// With no `version`, whatever stands in a link's place is left there, to be [mended](mend).
pub(in crate::deploy) fn link(
    places: &Places,
    homes: &Homes,
    folder: &Path,
    version: Option<&Version>,
) -> anyhow::Result<()> {
    for (path, home) in homes {
        let (at, home) = (folder.join(path), places.of(home));
        let parent = at.parent().unwrap_or(folder);
        fs::create_dir_all(parent).with_context(|| format!("cannot make {}", parent.display()))?;
        if leads_home(&at, &home) {
            continue;
        }
        let is_in_copy = folder.starts_with(&places.state) && parent.canonicalize()?.starts_with(folder);
        match (at.symlink_metadata(), version) {
            (Err(_), _) => {}
            (Ok(found), _) if found.is_symlink() && (is_in_copy || !at.exists()) => fs::remove_file(&at)?,
            (Ok(_), None) => continue,
            (Ok(found), Some(version)) if is_in_copy && !writes::has_written(version, &at) => {
                if found.is_dir() { fs::remove_dir_all(&at) } else { fs::remove_file(&at) }?
            }
            (Ok(_), Some(version)) => bail!(
                "{} has {} of its own, and the one that versions share is {}; move the first away, and it will be linked",
                version.pool.service.id,
                at.display(),
                home.display()
            ),
        }
        symlink(&home, &at).with_context(|| format!("cannot link {}", at.display()))?;
    }
    Ok(())
}

/// An app that saves by renaming a new file over the old one replaces the link. This completes what it meant.
pub(in crate::deploy) fn mend(places: &Places, versions: &Versions) -> anyhow::Result<()> {
    for Version { pool, .. } in versions.with_traffic() {
        for (path, home) in &versions.record.homes {
            let (at, home) = (pool.service.folder.join(path), places.of(home));
            let Some(found) = at.symlink_metadata().ok().filter(|found| !found.is_symlink() && !leads_home(&at, &home))
            else {
                continue;
            };
            let id = &pool.service.id;
            ensure!(
                found.is_file(),
                "{id} has put a folder of its own at {}; move what is in it to {}, and remove it",
                at.display(),
                home.display()
            );
            ensure!(
                pool.status().instances.is_empty(),
                "{id} has replaced the link {} with a file; use `idlewake stop {id}` and try again, and persist the folder that holds the file",
                at.display()
            );
            // The two may be on different disks.
            let draft = home.with_added_extension("new");
            let mend = || {
                fs::copy(&at, &draft)?;
                std::os::unix::fs::chown(&draft, Some(std::os::unix::fs::MetadataExt::uid(&found)), None)?;
                fs::File::open(&draft)?.sync_all()?;
                fs::rename(&draft, &home)?;
                fs::remove_file(&at)?;
                symlink(&home, &at)
            };
            mend().with_context(|| format!("cannot move {} to {}", at.display(), home.display()))?;
        }
    }
    Ok(())
}

pub(super) fn leads_home(at: &Path, home: &Path) -> bool {
    let real = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    at.read_link().is_ok_and(|target| target == home) || real(at).is_some_and(|at| Some(at) == real(home))
}
