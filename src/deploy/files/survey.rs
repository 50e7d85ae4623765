//! What a deploy would do to a service's data.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};

use super::copy::copy_tree;
use super::{Places, writes};
use crate::config::is_part_of;
use crate::deploy::record::Homes;
use crate::deploy::source::Source;
use crate::deploy::versions::{Version, Versions};
use crate::launcher::local::{Owner, owner_of};

const MOST_SUGGESTIONS: usize = 20;

pub(in crate::deploy) struct Survey {
    pub places: Places,
    pub source: Source,
    pub versions: Versions,
}

impl Survey {
    pub fn refuse_stranded_data(&self) -> anyhow::Result<()> {
        let Self { places, source, versions } = self;
        let (service, serving) = (&source.service, versions.with_traffic());
        // Made for the service's first instance.
        let first_ran =
            places.data(&service.id.service).metadata().and_then(|folder| folder.created().or(folder.modified()));
        let is_foreign = |path: &Path| path == places.state || source.neighbours.iter().any(|folder| folder == path);
        let mut found = vec![(&service.folder, writes::in_folder(&service.folder, None, is_foreign))];
        for version @ Version { pool, sealed } in &serving {
            let folder = &pool.service.folder;
            found.push(match sealed {
                Some(_) => (folder, writes::in_copy(places, &versions.record.homes, version)),
                None => (
                    folder,
                    writes::in_folder(
                        folder,
                        first_ran.as_ref().ok().and_then(|time| (*time).try_into().ok()),
                        is_foreign,
                    ),
                ),
            });
        }

        let is_declared =
            |file: &Path| service.data.covers(file) || versions.record.homes.keys().any(|path| is_part_of(file, path));
        let mut stranded = BTreeSet::new();
        for (folder, files) in &found {
            for file in files {
                let Ok(inner) = file.strip_prefix(folder) else {
                    bail!(
                        "the app has written {}, outside its folder, and a deploy would leave that behind; move it to $DATA_DIR",
                        file.display()
                    );
                };
                stranded.extend((!is_declared(inner)).then(|| self.entry_for(inner)));
            }
        }
        if stranded.is_empty() {
            return Ok(());
        }
        let declared = service.data.persist.iter().map(ToString::to_string);
        let stranded: Vec<_> = stranded.into_iter().take(MOST_SUGGESTIONS).collect();
        let line: Vec<_> = declared.chain(stranded.clone()).map(|path| crate::config::quoted(&path)).collect();
        bail!(
            "this deploy would leave behind or fork what looks like the app's data: {}\n\
             To share it among all versions, add this to {}:\n\n  persist: [{}]\n\n\
             What is part of the code, or may be lost, goes under `per_version` instead. Nothing has changed.",
            stranded.join(", "),
            service.place.file.display(),
            line.join(", ")
        )
    }

    /// What to list for a file: a whole folder, if the file is only one of many to come.
    fn entry_for(&self, file: &Path) -> String {
        let is_new = |folder: &&Path| !self.source.service.folder.join(folder).exists();
        match writes::upload_folder(file).or(file.ancestors().skip(1).filter(is_new).last()) {
            Some(folder) => format!("{}/", folder.display()),
            None => {
                let name = file.to_string_lossy();
                ["-wal", "-shm", "-journal"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name).into()
            }
        }
    }

    /// The homes that there are, and one for each path that is new under `persist`.
    pub fn find_homes(&self) -> anyhow::Result<Homes> {
        let Self { places, source, versions } = self;
        let (service, serving, mut homes) = (&source.service, versions.with_traffic(), versions.record.homes.clone());
        for shared in &service.data.persist {
            if homes.keys().any(|path| shared.path.starts_with(path)) {
                continue;
            }
            let place = |version: &Version| version.pool.service.folder.join(&shared.path);
            let holder = serving
                .iter()
                .chain(versions.all.iter().rev())
                .find(|version| writes::has_written(version, &place(version)));
            let home = holder.or(versions.all.first().filter(|version| version.sealed.is_none())).map_or_else(
                || places.state.join("persisted").join(service.id.service.as_str()).join(&shared.path),
                place,
            );
            if !home.exists() {
                let seed = service.folder.join(&shared.path);
                self.found_home(&home, &seed, shared.is_folder)
                    .with_context(|| format!("cannot make {}", home.display()))?;
            }
            homes.insert(shared.path.clone(), places.home_at(&home));
        }
        Ok(homes)
    }

    /// With what the source has there, if anything.
    fn found_home(&self, home: &Path, seed: &Path, is_folder: bool) -> anyhow::Result<()> {
        let owner = owner_of(&self.source.service)?;
        let innermost = if is_folder && !seed.exists() { home } else { home.parent().unwrap_or(home) };
        let all = self.places.state.join("persisted");
        crate::files::make_folder(&all)?;
        let missing: Vec<PathBuf> =
            innermost.ancestors().take_while(|folder| !folder.exists()).map(Into::into).collect();
        for folder in missing.iter().rev() {
            std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700).create(folder)?;
            owner.map_or(Ok(()), |Owner { uid, gid }| std::os::unix::fs::chown(folder, Some(uid), Some(gid)))?;
        }
        if !seed.exists() || home.exists() {
            return Ok(());
        }
        // The home appears last and whole, since the next deploy takes whatever it finds there.
        let with = |path: &Path, ending: &str| PathBuf::from(OsString::from_iter([path.as_os_str(), ending.as_ref()]));
        let draft = with(home, ".idlewake-draft");
        let _ = std::fs::remove_dir_all(&draft);
        copy_tree(seed, &draft, owner, |_| true)?;
        for log in ["-wal", "-journal"].into_iter().filter(|log| with(seed, log).is_file()) {
            copy_tree(&with(seed, log), &with(home, log), owner, |_| true)?;
        }
        Ok(std::fs::rename(draft, home)?)
    }
}
