//! The proxy's end of the spawner.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, watch};

use super::orphans::KILL_LIMIT;
use super::spawner;
use crate::sys::process::{Reaped, adopt_orphans, own_program, reap_and_resume, withhold_inherited_descriptors};
use crate::sys::sockets::send_descriptors;

/// An app that stops its helper again and again must not keep the control thread busy with that.
const RESUME_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct SpawnerLink {
    /// The socket is closed when the proxy shuts down.
    socket: Mutex<Option<UnixStream>>,
    has_children: watch::Sender<bool>,
}

impl SpawnerLink {
    pub fn start() -> io::Result<Self> {
        withhold_inherited_descriptors()?;
        // If the spawner is killed, its keepers become our children.
        adopt_orphans()?;
        let mut child_ended = signal(SignalKind::child())?;
        let has_children = watch::Sender::new(true);
        let link = Self { socket: Mutex::new(Some(spawn()?)), has_children: has_children.clone() };
        tokio::spawn(async move {
            while child_ended.recv().await.is_some() {
                has_children.send_replace(reap_all().await);
            }
        });
        Ok(link)
    }

    /// The descriptors are the keeper's control socket and the app's standard error, then perhaps its output and input.
    pub async fn request_keeper(&self, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut socket = self.socket.lock().await;
        let socket = socket.as_mut().ok_or_else(|| io::Error::other("the proxy is shutting down"))?;
        match send(socket, descriptors).await {
            Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
                tracing::warn!("the spawner was killed; starting another");
                *socket = spawn()?;
                self.has_children.send_replace(true);
                send(socket, descriptors).await
            }
            sent => sent,
        }
    }

    pub async fn finish(&self) {
        self.socket.lock().await.take();
        let mut has_children = self.has_children.subscribe();
        let _ = tokio::time::timeout(KILL_LIMIT, has_children.wait_for(|has| !has)).await;
    }
}

/// Collects the children that have ended, and returns whether any child is left.
async fn reap_all() -> bool {
    loop {
        match reap_and_resume() {
            Reaped::Child(..) => {}
            Reaped::Resumed => tokio::time::sleep(RESUME_PAUSE).await,
            Reaped::AllRunning => return true,
            Reaped::NoChildren => return false,
        }
    }
}

async fn send(socket: &UnixStream, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    socket.async_io(Interest::WRITABLE, || send_descriptors(socket, descriptors)).await
}

fn spawn() -> io::Result<UnixStream> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    Command::new(own_program())
        .arg0(spawner::NAME)
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .spawn()?;
    ours.set_nonblocking(true)?;
    UnixStream::from_std(ours)
}
