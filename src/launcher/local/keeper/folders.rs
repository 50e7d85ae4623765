//! The folders that an app is given. A keeper may be root, so it follows no link that an app could have made.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Component, Path, PathBuf};

use crate::files::{Folder, Owner, remove_tree};
use crate::launcher::local::accounts::Account;
use crate::launcher::local::job::{KeeperJob, SOCKET_NAME};

/// How many of root's links may lead one to another.
const MOST_LINKS: u32 = 8;

/// An instance's own folder, which is removed when this is dropped.
pub(super) struct Scratch {
    folder: Folder,
    owner: Option<Owner>,
    /// The socket that was last found listening.
    socket: Option<File>,
}

/// Makes the folders that the job names, and returns the scratch folder if it has one.
pub(super) fn prepare(job: &KeeperJob) -> io::Result<Option<Scratch>> {
    let owner = job.account.as_ref().map(Account::owner);
    let mut lasting = vec![&job.data_folder];
    lasting.extend(&job.own_folder);
    if job.scratch_folder.as_ref() != Some(&job.temporary_folder) {
        lasting.push(&job.temporary_folder);
    }
    for path in lasting {
        provide(path, owner).map_err(|error| cannot_make(path, error))?;
    }
    let Some(path) = &job.scratch_folder else { return Ok(None) };
    Scratch::make(path, owner).map(Some).map_err(|error| cannot_make(path, error))
}

fn cannot_make(path: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot make {}: {error}", path.display()))
}

/// Makes a private folder if it is missing, and gives it to the app's user.
fn provide(path: &Path, owner: Option<Owner>) -> io::Result<()> {
    // The folder usually exists, and a request is waiting.
    if owner.is_none() && path.is_dir() {
        return Ok(());
    }
    let (parent, name) = split(path)?;
    let parent = match owner {
        Some(_) => descend(Folder::open(Path::new("/"))?, parent, MOST_LINKS)?,
        None => {
            crate::files::make_folder(parent)?;
            Folder::open_trusted(parent)?
        }
    };
    match parent.make_folder(name, 0o700, None) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => descend(parent, name, MOST_LINKS)?.give_to(owner),
    }
}

fn split(path: &Path) -> io::Result<(&Path, &Path)> {
    let parent = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
    Ok((parent, Path::new(name)))
}

/// Opens a path. It follows only a link that root put where no other user can move it, as to a larger disk.
fn descend(mut folder: Folder, path: &Path, links_left: u32) -> io::Result<Folder> {
    for part in path.components() {
        folder = match part {
            Component::Normal(name) if links_left > 0 && is_roots_link(&folder, name.as_ref())? => {
                let target = folder.read_link(name)?;
                descend(folder, &target, links_left - 1)?
            }
            Component::Normal(name) => folder.folder(name)?,
            Component::RootDir => Folder::open(Path::new("/"))?,
            Component::ParentDir => Folder::open(folder.path().parent().unwrap_or(folder.path()))?,
            Component::CurDir | Component::Prefix(_) => folder,
        };
    }
    Ok(folder)
}

fn is_roots_link(folder: &Folder, name: &Path) -> io::Result<bool> {
    let link = folder.metadata(name)?;
    if !link.is_symlink() || link.uid() != 0 {
        return Ok(false);
    }
    let holder = folder.metadata("")?;
    Ok(holder.uid() == 0 && holder.mode() & 0o022 == 0)
}

impl Scratch {
    fn make(path: &Path, owner: Option<Owner>) -> io::Result<Self> {
        let (parent, name) = split(path)?;
        // Anyone can write beside it, so a folder that is already there is not ours to use.
        let folder = Folder::open_trusted(parent)?.make_folder(name, 0o700, owner)?;
        Ok(Self { folder, owner, socket: None })
    }

    /// Where the proxy can reach the app's Unix socket, if that takes connections.
    pub fn listening_socket(&mut self) -> Option<PathBuf> {
        let path = match self.owner {
            Some(owner) => self.hold_socket(owner)?,
            None => self.folder.path().join(SOCKET_NAME),
        };
        UnixStream::connect(&path).ok()?;
        Some(path)
    }

    /// A path to the socket that the app cannot change. By its name, the app could lead root to any other socket.
    fn hold_socket(&mut self, owner: Owner) -> Option<PathBuf> {
        let socket = self.folder.reference(SOCKET_NAME).ok()?;
        let found = socket.metadata().ok()?;
        if !found.file_type().is_socket() || found.uid() != owner.uid {
            return None;
        }
        Some(crate::sys::files::path_for_others(self.socket.insert(socket)))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = remove_scratch(self.folder.path());
    }
}

pub fn remove_scratch(path: &Path) -> io::Result<()> {
    let (parent, name) = split(path)?;
    remove_tree(&Folder::open_trusted(parent)?, name)
}
