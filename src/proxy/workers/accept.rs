//! Accepting connections, and handing each to the worker that has the fewest.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::SocketFlags;
use tokio::io::Interest;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::connections::{Accepted, Connections, Count};
use crate::proxy::listener::{ListenerRole, Scheme};

/// A listener is left alone this long when the process is out of descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
const MOST_DEFAULT_CONNECTIONS: u64 = 100_000;
const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nidlewake-reason: too_many_connections\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 22\r\n\r\nToo many connections.\n";

pub(super) struct Listener {
    pub socket: TcpListener,
    pub role: ListenerRole,
    /// If there is one, the listener is closed when its sender is dropped.
    pub wanted: Option<watch::Receiver<()>>,
}

#[derive(Clone)]
pub(super) struct Colleague {
    pub inbox: mpsc::Sender<Accepted>,
    pub count: Arc<Count>,
}

#[derive(Clone)]
pub(super) struct Acceptor {
    pub own: Rc<Connections>,
    /// The accepting worker is among these too.
    pub team: Vec<Colleague>,
    pub cutoff: watch::Receiver<Option<Instant>>,
}

impl Acceptor {
    pub async fn run(mut self, Listener { socket, role, mut wanted }: Listener) -> io::Result<()> {
        let socket = crate::sys::sockets::watch(socket, Interest::READABLE)?;
        let by_default = default_max_connections();
        let mut last_complaint = None;
        loop {
            let accepted = tokio::select! {
                biased;
                _ = self.cutoff.changed() => break,
                () = unwanted(&mut wanted) => break,
                accepted = socket.async_io(Interest::READABLE, |socket| accept(socket, &role)) => accepted,
            };
            let most = self.own.worker.site().limits.max_connections.unwrap_or(by_default);
            let open: usize = self.team.iter().map(|colleague| colleague.count.get()).sum();
            match accepted {
                Ok(accepted) if open >= most => {
                    complain(&mut last_complaint, &format_args!("{most} are open, which is the limit"));
                    turn_away(accepted);
                }
                Ok(accepted) => self.hand_over(accepted),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    complain(&mut last_complaint, &error);
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        // These clients think that they are connected, and closing the listener would reset them.
        while let Ok(accepted) = accept(socket.get_ref(), &role) {
            self.hand_over(accepted);
        }
        Ok(())
    }

    fn hand_over(&self, mut accepted: Accepted) {
        if let Some(colleague) = self.team.iter().min_by_key(|colleague| colleague.count.get())
            && !Arc::ptr_eq(&colleague.count, &self.own.count)
        {
            colleague.count.add();
            let Err(refused) = colleague.inbox.try_send(accepted) else { return };
            colleague.count.remove();
            accepted = refused.into_inner();
        }
        self.own.count.add();
        self.own.serve(accepted);
    }
}

/// A quarter of the descriptors is left for apps, without which no connection could be served.
fn default_max_connections() -> usize {
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors / 4 * 3).min(MOST_DEFAULT_CONNECTIONS) as usize
}

async fn unwanted(wanted: &mut Option<watch::Receiver<()>>) {
    match wanted {
        Some(wanted) => while wanted.changed().await.is_ok() {},
        None => std::future::pending().await,
    }
}

fn complain(last: &mut Option<Instant>, cause: &dyn Display) {
    if last.is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL) {
        *last = Some(Instant::now());
        tracing::warn!("cannot accept connections: {cause}");
    }
}

/// The socket is non-blocking from the start, which saves a system call.
fn accept(listener: &OwnedFd, role: &ListenerRole) -> io::Result<Accepted> {
    let (socket, address) = rustix::net::acceptfrom_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
    let address = address.ok_or(io::ErrorKind::ConnectionAborted)?.try_into()?;
    Ok(Accepted { stream: socket.into(), address, listener: role.clone() })
}

/// This takes no task and no wait. A TLS client only sees the close.
fn turn_away(Accepted { mut stream, listener, .. }: Accepted) {
    if listener.scheme == Scheme::Http {
        // Unread bytes would turn the close into a reset.
        let _ = stream.read(&mut [0; 4096]);
        let _ = stream.write(TOO_MANY);
    }
}
