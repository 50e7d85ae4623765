//! An open folder, and calls relative to it that follow no link.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use crate::sys::errors;
use crate::sys::folders::{self, OpenFor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

/// A folder in which an app may change anything at any moment. Each `inner` path is relative and has no `..`, and a
/// link in any part of it is refused.
#[derive(Debug)]
pub struct Folder {
    /// The folder is open only for reference, which needs no right to list the folder.
    handle: File,
    path: PathBuf,
}

impl Folder {
    /// Opens an absolute path that has no link in it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let inner = path.strip_prefix("/").map_err(|_| invalid(path, "is not an absolute path"))?;
        Self::open_trusted(Path::new("/"))?.folder(inner)
    }

    /// Follows links, so it is only for a path that no app can change, such as the state folder's.
    pub fn open_trusted(path: &Path) -> io::Result<Self> {
        Ok(Self { handle: folders::open_by_path(path)?, path: path.into() })
    }

    /// Where the folder was when it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn folder(&self, inner: impl AsRef<Path>) -> io::Result<Self> {
        let mut folder = self.try_clone()?;
        for name in names_in(inner.as_ref())? {
            folder = folder.child(name)?;
        }
        Ok(folder)
    }

    /// Opens a folder, and makes whatever is missing of it. Only new folders get the `mode` and the `owner`.
    pub fn make_folders(&self, inner: impl AsRef<Path>, mode: u32, owner: Option<Owner>) -> io::Result<Self> {
        let mut folder = self.try_clone()?;
        for name in names_in(inner.as_ref())? {
            folder = match folder.make_folder(name, mode, owner) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => folder.child(name)?,
                made => made?,
            };
        }
        Ok(folder)
    }

    /// Fails if anything has the name already.
    pub fn make_folder(&self, inner: impl AsRef<Path>, mode: u32, owner: Option<Owner>) -> io::Result<Self> {
        self.at(inner.as_ref(), |parent, name| {
            folders::make_folder(&parent.handle, name, mode & 0o777)?;
            let made = parent.child(name)?;
            // An app could have renamed one of our folders to this name meanwhile, in order to be given it.
            if owner.is_some() && !made.names()?.is_empty() {
                return Err(invalid(&made.path, "was replaced as it was made"));
            }
            made.give_to(owner)?;
            Ok(made)
        })
    }

    /// Changes the owner of this folder alone. `None` changes nothing.
    pub fn give_to(&self, owner: Option<Owner>) -> io::Result<()> {
        give(&self.handle, owner)
    }

    /// Describes a link itself. An empty path stands for this folder.
    pub fn metadata(&self, inner: impl AsRef<Path>) -> io::Result<Metadata> {
        if inner.as_ref().as_os_str().is_empty() {
            return self.handle.metadata();
        }
        self.reference(inner)?.metadata()
    }

    /// A handle that stands for a file or a link whatever becomes of its name, and can neither read nor write it.
    pub fn reference(&self, inner: impl AsRef<Path>) -> io::Result<File> {
        self.at(inner.as_ref(), |parent, name| parent.open_name(name, OpenFor::Reference))
    }

    /// The names in this folder, in order.
    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = folders::names(self.reopen()?)?;
        names.sort();
        Ok(names)
    }

    /// The folder as a file, which can be locked, synced or given a mode.
    pub fn reopen(&self) -> io::Result<File> {
        self.open_name(".".as_ref(), OpenFor::Listing)
    }

    /// Opens a plain file for reading. A FIFO is refused without waiting for its writer.
    pub fn read(&self, inner: impl AsRef<Path>) -> io::Result<File> {
        self.at(inner.as_ref(), |parent, name| {
            let file = parent.open_name(name, OpenFor::Reading)?;
            let metadata = file.metadata()?;
            if !metadata.is_file() {
                return Err(invalid(&parent.path.join(name), "is not a plain file"));
            }
            if is_planted(&metadata, &parent.handle.metadata()?) {
                return Err(invalid(&parent.path.join(name), "is a hard link to another user's private file"));
            }
            Ok(file)
        })
    }

    /// Makes a new file, which is never setuid or setgid. Fails if anything has the name already.
    pub fn create(&self, inner: impl AsRef<Path>, mode: u32, owner: Option<Owner>) -> io::Result<File> {
        self.at(inner.as_ref(), |parent, name| {
            let file = folders::create_private_file(&parent.handle, name)?;
            file.set_permissions(Permissions::from_mode(mode & 0o777))?;
            give(&file, owner)?;
            Ok(file)
        })
    }

    pub fn read_link(&self, inner: impl AsRef<Path>) -> io::Result<PathBuf> {
        self.at(inner.as_ref(), |parent, name| folders::read_link(&parent.handle, name))
    }

    /// Makes a symbolic link at `inner`.
    pub fn link(&self, inner: impl AsRef<Path>, target: &Path, owner: Option<Owner>) -> io::Result<()> {
        self.at(inner.as_ref(), |parent, name| {
            folders::make_link(&parent.handle, name, target)?;
            let link = parent.open_name(name, OpenFor::Reference)?;
            if !link.metadata()?.is_symlink() {
                return Err(invalid(&parent.path.join(name), "was replaced as it was made"));
            }
            give(&link, owner)
        })
    }

    /// Replaces what is at `to`. A link there is replaced itself.
    pub fn rename(&self, inner: impl AsRef<Path>, other: &Self, to: impl AsRef<Path>) -> io::Result<()> {
        self.at(inner.as_ref(), |parent, name| {
            other.at(to.as_ref(), |new_parent, new_name| {
                folders::rename(&parent.handle, name, &new_parent.handle, new_name)
            })
        })
    }

    /// Removes anything but a folder.
    pub fn remove_file(&self, inner: impl AsRef<Path>) -> io::Result<()> {
        self.at(inner.as_ref(), |parent, name| folders::remove_file(&parent.handle, name))
    }

    pub fn remove_empty_folder(&self, inner: impl AsRef<Path>) -> io::Result<()> {
        self.at(inner.as_ref(), |parent, name| folders::remove_empty_folder(&parent.handle, name))
    }

    /// Calls `act` with the folder that holds `inner`, and its name there.
    pub(super) fn at<T>(&self, inner: &Path, act: impl FnOnce(&Self, &OsStr) -> io::Result<T>) -> io::Result<T> {
        match names_in(inner)?.as_slice() {
            [] => Err(invalid(inner, "names no file")),
            [name] => act(self, name),
            [parents @ .., name] => act(&self.folder(PathBuf::from_iter(parents))?, name),
        }
    }

    fn child(&self, name: &OsStr) -> io::Result<Self> {
        let handle = self.open_name(name, OpenFor::Reference)?;
        let path = self.path.join(name);
        let kind = handle.metadata()?.file_type();
        if kind.is_symlink() {
            let message = format!("{} is a link, which is not followed", path.display());
            return Err(io::Error::new(io::ErrorKind::NotADirectory, message));
        }
        if !kind.is_dir() {
            return Err(errors::not_a_folder());
        }
        Ok(Self { handle, path })
    }

    pub(super) fn may_list(&self, name: &OsStr) -> bool {
        folders::may_list(&self.handle, name)
    }

    fn open_name(&self, name: &OsStr, purpose: OpenFor) -> io::Result<File> {
        match folders::open(&self.handle, name, purpose) {
            Err(error) if errors::met_link(&error) => {
                Err(invalid(&self.path.join(name), "is a link, which is not followed"))
            }
            opened => opened,
        }
    }

    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { handle: self.handle.try_clone()?, path: self.path.clone() })
    }
}

/// The folder that holds an absolute path, and the name in it.
pub fn open_parent(path: &Path) -> io::Result<(Folder, &Path)> {
    let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
    Ok((Folder::open(path.parent().unwrap_or(path))?, name.as_ref()))
}

/// Describes what is at an absolute path, and follows no link.
pub fn metadata_at(path: &Path) -> io::Result<Metadata> {
    let (parent, name) = open_parent(path)?;
    parent.metadata(name)
}

/// Whether an app may have hard-linked this file here, for root to read on its behalf. The kernel allows that where
/// `fs.protected_hardlinks` is off.
fn is_planted(file: &Metadata, folder: &Metadata) -> bool {
    let is_private = file.mode() & 0o004 == 0;
    let is_open_to_all = folder.mode() & 0o002 != 0;
    let is_out_of_place =
        if folder.uid() == 0 { is_open_to_all && file.uid() == 0 } else { file.uid() != folder.uid() };
    file.nlink() > 1 && is_private && is_out_of_place && crate::sys::user::is_root()
}

fn give(file: &File, owner: Option<Owner>) -> io::Result<()> {
    let Some(Owner { uid, gid }) = owner else { return Ok(()) };
    folders::change_owner(file, uid, gid)
}

fn names_in(inner: &Path) -> io::Result<Vec<&OsStr>> {
    let parts = inner.components().filter(|part| *part != Component::CurDir);
    parts
        .map(|part| match part {
            Component::Normal(name) => Ok(name),
            _ => Err(invalid(inner, "leads out of its folder")),
        })
        .collect()
}

pub(super) fn invalid(path: &Path, fault: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("{} {fault}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_call_passes_through_a_link_or_waits_for_a_fifo() {
        let outside = tempfile::tempdir().unwrap();
        let inside = tempfile::tempdir().unwrap();
        std::fs::write(outside.path().join("key"), "secret").unwrap();
        symlink(outside.path(), inside.path().join("way")).unwrap();
        symlink(outside.path().join("key"), inside.path().join("key")).unwrap();
        let folder = Folder::open_trusted(inside.path()).unwrap();
        folders::make_named_pipe(&inside.path().join("fifo")).unwrap();

        for path in ["key", "way/key", "fifo", "../key", "/key"] {
            assert!(folder.read(path).is_err(), "{path}");
            assert!(folder.create(path, 0o600, None).is_err(), "{path}");
        }
        assert!(folder.make_folders("way/new", 0o700, None).is_err());
        assert!(folder.remove_file("way/key").is_err());
        assert!(folder.rename("fifo", &folder, "way/key").is_err());
        assert!(Folder::open(&inside.path().join("way")).is_err());
        assert_eq!(Folder::open_trusted(outside.path()).unwrap().names().unwrap(), ["key"]);
    }

    #[test]
    fn a_new_file_is_never_setuid() {
        let inside = tempfile::tempdir().unwrap();
        let file = Folder::open_trusted(inside.path()).unwrap().create("tool", 0o6755, None).unwrap();
        assert_eq!(file.metadata().unwrap().mode() & 0o7777, 0o755);
    }
}
