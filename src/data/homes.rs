//! Choosing where a path that is new under `persist` lives.

use std::path::Path;

use anyhow::Context as _;

use super::changes::Changes;
use super::copy::copy_whole;
use super::names::{draft_of, with_ending};
use super::places::{Homes, Places};
use super::version_folder::VersionFolder;
use crate::config::Service;
use crate::files::{self, Owner, open_parent, remove_tree};
use crate::launcher::local::owner_of;

/// Returns `homes`, with one more for each path that `service` is the first to list. Such a path stays with the first
/// of the `candidates` that has written it. If none has, it starts as what `service`'s own folder has there.
pub fn find_homes(
    places: &Places,
    service: &Service,
    mut homes: Homes,
    candidates: &[VersionFolder],
    changes: &mut Changes,
) -> anyhow::Result<Homes> {
    for shared in &service.data.persist {
        if homes.keys().any(|path| shared.path.starts_with(path)) {
            continue;
        }
        let mut holder = candidates.iter().find(|version| version.copied.is_none());
        for version in candidates {
            if version.has_written(places, &shared.path)? {
                holder = Some(version);
                break;
            }
        }
        let home = match holder {
            Some(version) => version.folder.join(&shared.path),
            None => places.persisted(&service.id.service).join(&shared.path),
        };
        if home.symlink_metadata().is_err() {
            let founding = Founding { home: &home, is_folder: shared.is_folder, owner: owner_of(service)? };
            let seed = service.folder.join(&shared.path);
            let founded = match holder {
                Some(_) => founding.beside_an_app(&seed, changes),
                None => founding.in_state(&places.persisted(&service.id.service), &seed, changes),
            };
            founded.with_context(|| format!("cannot make {}", home.display()))?;
        }
        homes.insert(shared.path.clone(), places.home_at(&home));
    }
    Ok(homes)
}

/// A home that is about to be made. Its seed is what the service's own folder has at that path.
struct Founding<'a> {
    home: &'a Path,
    is_folder: bool,
    owner: Option<Owner>,
}

impl Founding<'_> {
    fn beside_an_app(&self, seed: &Path, changes: &mut Changes) -> anyhow::Result<()> {
        self.found(seed, changes)?;
        if seed.exists() {
            changes.note_seeded(self.home);
        }
        Ok(())
    }

    fn in_state(&self, persisted: &Path, seed: &Path, changes: &mut Changes) -> anyhow::Result<()> {
        files::make_folder(persisted.parent().unwrap_or(persisted))?;
        // Other users may pass through the state folder, so this one keeps them out.
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        changes.make_folders(persisted, self.owner)?.reopen()?.set_permissions(private)?;
        let founded = self.found(seed, changes);
        changes.note_founded_in_state(self.home);
        founded
    }

    fn found(&self, seed: &Path, changes: &mut Changes) -> anyhow::Result<()> {
        let parent = self.home.parent().unwrap_or(self.home);
        if !parent.exists() {
            changes.make_folders(parent, self.owner)?;
        }
        if !seed.exists() {
            if self.is_folder {
                changes.make_folders(self.home, self.owner)?;
            }
            return Ok(());
        }
        // The home appears last and whole, since the next deploy takes whatever it finds there.
        let (parent, name) = open_parent(self.home)?;
        let draft = draft_of(name);
        let fill = || {
            remove_tree(&parent, &draft)?;
            copy_whole(seed, &parent, &draft, self.owner)?;
            for log in ["-wal", "-journal"].into_iter().filter(|log| with_ending(seed, log).is_file()) {
                remove_tree(&parent, with_ending(name, log))?;
                copy_whole(&with_ending(seed, log), &parent, &with_ending(name, log), self.owner)?;
            }
            Ok(parent.rename(&draft, &parent, name)?)
        };
        let filled = fill();
        if filled.is_err() {
            let _ = remove_tree(&parent, &draft);
        }
        filled
    }
}
