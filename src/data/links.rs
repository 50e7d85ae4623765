//! The links from a version's folder to the data that it shares.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use jiff::Timestamp;

use super::changes::{AsideFate, Changes};
use super::clock::modified;
use super::copy::{copy_file, owner_like};
use super::names::draft_of;
use super::places::{Homes, Places, leads_home};
use super::version_folder::VersionFolder;
use crate::files::{metadata_at, open_parent, remove_tree};
use crate::launcher::local::owner_of;

/// A shared path, and the place where one version lacks its link to it.
pub(super) struct Unlinked<'a> {
    /// The path as `persist` lists it.
    pub path: &'a Path,
    pub at: PathBuf,
    pub home: PathBuf,
}

/// The links that `folder` lacks. Each is looked at only when its turn comes, since a link to a folder brings all that lies in it.
pub(super) fn unlinked<'a>(places: &Places, homes: &'a Homes, folder: &Path) -> impl Iterator<Item = Unlinked<'a>> {
    let all = homes.iter().map(|(path, home)| Unlinked { path, at: folder.join(path), home: places.of(home) });
    all.filter(|link| !leads_home(&link.at, &link.home))
}

/// Links a copy's `folder` to the homes. A file or a folder in a link's place is left there.
pub fn link_where_free(places: &Places, homes: &Homes, folder: &Path) -> anyhow::Result<()> {
    for Unlinked { at, home, .. } in unlinked(places, homes, folder) {
        let link = || {
            let holder = metadata_at(folder)?;
            match metadata_at(&at) {
                Ok(found) if !found.is_symlink() => return Ok(()),
                Ok(_) => open_parent(&at).and_then(|(parent, name)| parent.remove_file(name))?,
                Err(_) => {}
            }
            Changes::default().link(&at, &home, owner_like(&holder))
        };
        link().with_context(|| format!("cannot link {}", at.display()))?;
    }
    Ok(())
}

/// Makes the links of a version that is about to have traffic. Whatever is in a link's place is set aside.
pub(super) fn link(
    places: &Places,
    homes: &Homes,
    version: &VersionFolder,
    changes: &mut Changes,
) -> anyhow::Result<()> {
    let owner = owner_of(&version.service)?;
    for Unlinked { path, at, home } in unlinked(places, homes, &version.folder) {
        let context = || format!("cannot link {}", at.display());
        if let Ok(found) = metadata_at(&at) {
            ensure!(
                !homes.values().any(|other| places.of(other).starts_with(&at)),
                "{} holds data that versions share already; list the rest of it under `persist` path by path",
                at.display()
            );
            let is_worth_keeping = if found.is_symlink() {
                version.copied.is_none() && at.exists()
            } else {
                version.has_written(places, path)?
            };
            changes
                .set_aside(&at, if is_worth_keeping { AsideFate::Kept } else { AsideFate::Removed })
                .with_context(context)?;
        }
        changes.link(&at, &home, owner).with_context(context)?;
    }
    Ok(())
}

impl Unlinked<'_> {
    /// An app that saves by renaming a new file over the old one replaces the link. This is when it last did so.
    pub fn saved(&self) -> Option<Timestamp> {
        metadata_at(&self.at).ok().filter(|found| found.is_file()).map(|file| modified(&file))
    }

    pub fn is_later_than_home(&self) -> bool {
        let Some(saved) = self.saved() else { return false };
        !metadata_at(&self.home).is_ok_and(|home| home.is_dir() || modified(&home) > saved)
    }

    /// Completes what the app meant by its save, unless the home has a later one. The app must not be running. This is
    /// never undone, since each version reads after it what the app last saved.
    pub fn mend(&self) -> anyhow::Result<()> {
        if !self.is_later_than_home() {
            return Ok(());
        }
        let mend = || {
            let (own_parent, own_name) = open_parent(&self.at)?;
            let file = own_parent.read(own_name)?;
            let metadata = file.metadata()?;
            // The two may be on different disks.
            let (parent, name) = open_parent(&self.home)?;
            let draft = draft_of(name);
            remove_tree(&parent, &draft)?;
            copy_file(file, &parent, &draft, owner_like(&metadata))?.sync_all()?;
            parent.rename(&draft, &parent, name)?;
            parent.reopen()?.sync_all()?;

            let draft = draft_of(own_name);
            remove_tree(&own_parent, &draft)?;
            own_parent.link(&draft, &self.home, None)?;
            own_parent.rename(&draft, &own_parent, own_name)
        };
        mend().with_context(|| format!("cannot move {} to {}", self.at.display(), self.home.display()))
    }
}
