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

use super::{KILL_LIMIT, spawner};
use crate::sys::process::{Reaped, reap_and_resume, withhold_inherited_descriptors};
use crate::sys::sockets::send_descriptors;

/// An app that stops its helper again and again must not keep the control thread busy with that.
const RESUME_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct SpawnerLink {
    /// `None` once finished.
    socket: Mutex<Option<UnixStream>>,
    has_children: watch::Sender<bool>,
}

impl SpawnerLink {
    pub fn start() -> io::Result<Self> {
        withhold_inherited_descriptors()?;
        // If the spawner is killed, its keepers become our children.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let mut child_ended = signal(SignalKind::child())?;
        let has_children = watch::Sender::new(true);
        let link = Self { socket: Mutex::new(Some(spawn()?)), has_children: has_children.clone() };
        tokio::spawn(async move {
            while child_ended.recv().await.is_some() {
                let any_left = loop {
                    match reap_and_resume() {
                        Reaped::Child(..) => {}
                        Reaped::Resumed => tokio::time::sleep(RESUME_PAUSE).await,
                        Reaped::AllRunning => break true,
                        Reaped::NoChildren => break false,
                    }
                };
                has_children.send_replace(any_left);
            }
        });
        Ok(link)
    }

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

async fn send(socket: &UnixStream, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    socket.async_io(Interest::WRITABLE, || send_descriptors(socket, descriptors)).await
}

fn spawn() -> io::Result<UnixStream> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    // This path still leads to our program after its file is replaced by an upgrade.
    Command::new("/proc/self/exe")
        .arg0(spawner::NAME)
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .spawn()?;
    ours.set_nonblocking(true)?;
    UnixStream::from_std(ours)
}
