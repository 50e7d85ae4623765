//! Hearing of changes to the files in a set of folders (inotify(7)).

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct WatchedFolders {
    queue: AsyncFd<OwnedFd>,
    /// Each folder's path, by the number that the kernel gave its watch.
    paths: HashMap<i32, PathBuf>,
}

pub enum FolderEvent {
    /// Something was written, made, removed or renamed.
    Changed { path: PathBuf, is_folder: bool },
    /// The kernel has dropped events, so anything may have changed.
    Overflowed,
}

impl WatchedFolders {
    /// Call it within a runtime.
    pub fn new() -> io::Result<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { queue: super::sockets::watch(queue, Interest::READABLE)?, paths: HashMap::new() })
    }

    /// Watches a folder, without those in it. It fails only if the user has no watch left: a folder that has gone, or
    /// is not ours to read, is passed over.
    pub fn add(&mut self, folder: &Path) -> io::Result<()> {
        let changes = WatchFlags::CLOSE_WRITE | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        match inotify::add_watch(self.queue.get_ref(), folder, changes | WatchFlags::DONT_FOLLOW) {
            Ok(watch) => {
                self.paths.insert(watch, folder.into());
                Ok(())
            }
            Err(error @ Errno::NOSPC) => Err(error.into()),
            Err(_) => Ok(()),
        }
    }

    /// Returns when there may be new events. Call [`Self::take_events`] before waiting again.
    pub async fn wait(&self) {
        if let Ok(mut ready) = self.queue.readable().await {
            ready.clear_ready();
        }
    }

    /// Returns the events so far, without waiting.
    pub fn take_events(&mut self) -> Vec<FolderEvent> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(self.queue.get_ref(), &mut buffer);
        let mut events = Vec::new();
        while let Ok(event) = reader.next() {
            if let Some(folder) = self.paths.get(&event.wd())
                && let Some(name) = event.file_name()
            {
                let path = folder.join(OsStr::from_bytes(name.to_bytes()));
                events.push(FolderEvent::Changed { path, is_folder: event.events().contains(ReadFlags::ISDIR) });
            } else if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                events.push(FolderEvent::Overflowed);
            } else {
                // The kernel has ended the watch, as it does when the folder is removed.
                self.paths.remove(&event.wd());
            }
        }
        events
    }
}
