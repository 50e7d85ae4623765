//! Worker threads, each with a runtime of its own, and the spreading of connections among them.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use slab::Slab;
use tokio::io::Interest;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::listener::Door;
use super::origin::Scheme;
use super::{Listeners, Site, connection};
use crate::config::ConnectionLimits;

/// How long to leave the listener alone when the process is out of descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
/// Connections on their way to another worker. When it is full, the accepting worker keeps them.
const HANDOVER_QUEUE: usize = 1024;

const MOST_DEFAULT_CONNECTIONS: u64 = 100_000;
const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nidlewake-reason: too_many_connections\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 22\r\n\r\nToo many connections.\n";

/// A listener, and what says when it is no longer wanted.
type Listening = (TcpListener, Door, Option<watch::Receiver<()>>);
type Accepted = (TcpStream, SocketAddr, Door);

pub struct Workers {
    /// Set, at shutdown, to when the remaining connections are cut. Each worker holds a receiver until it is done.
    cutoff: watch::Sender<Option<Instant>>,
    sockets: mpsc::UnboundedSender<Listening>,
}

/// One thread's view of the proxy.
pub(super) struct Worker {
    pub index: usize,
    /// A copy of its own, so that a request's hold on it is not shared with other threads.
    site: RefCell<(watch::Receiver<Site>, Rc<Site>)>,
    /// The site's, as of the last look at it.
    pub limits: Cell<ConnectionLimits>,
    pub closing_since: Cell<Option<Instant>>,
    /// Every open connection, to be woken at shutdown. This costs a request nothing, unlike a channel.
    connections: RefCell<Slab<Waker>>,
    load: Arc<Load>,
    emptied: Notify,
}

/// Counts a worker's connections, those on their way to it included.
#[derive(Default)]
struct Load(AtomicUsize);

#[derive(Clone)]
struct Colleague {
    inbox: mpsc::Sender<Accepted>,
    load: Arc<Load>,
}

type Intake = (mpsc::UnboundedReceiver<Listening>, Vec<Colleague>);

impl Workers {
    /// `indices` are theirs among all of the proxy's workers.
    pub fn start(indices: Range<usize>, site: &watch::Sender<Site>) -> io::Result<Self> {
        let (cutoff, (sockets, new_sockets)) = (watch::Sender::new(None), mpsc::unbounded_channel());
        let channels = std::iter::repeat_with(|| mpsc::channel(HANDOVER_QUEUE)).take(indices.len());
        let (team, inboxes): (Vec<_>, Vec<_>) =
            channels.map(|(inbox, receiver)| (Colleague { inbox, load: Arc::default() }, receiver)).unzip();
        let loads: Vec<_> = team.iter().map(|colleague| colleague.load.clone()).collect();
        // One worker accepts for all. Sharing the socket would spread connections by luck.
        let mut intake = Some((new_sockets, team));
        for (index, (inbox, load)) in indices.zip(inboxes.into_iter().zip(loads)) {
            let (site, cutoff, intake) = (site.subscribe(), cutoff.subscribe(), intake.take());
            let (started, outcome) = std::sync::mpsc::channel();
            std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                let current = Rc::new(site.borrow().clone());
                let worker = Worker {
                    index,
                    limits: Cell::new(current.limits),
                    site: RefCell::new((site, current)),
                    load,
                    closing_since: Cell::new(None),
                    connections: RefCell::default(),
                    emptied: Notify::new(),
                };
                let runtime =
                    tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default());
                match runtime {
                    Ok(runtime) => {
                        let _ = started.send(Ok(()));
                        runtime.block_on(Rc::new(worker).run(intake, inbox, cutoff.clone()));
                    }
                    Err(error) => _ = started.send(Err(error)),
                }
            })?;
            outcome.recv().map_err(io::Error::other)??;
        }
        Ok(Self { cutoff, sockets })
    }

    pub fn listen(&self, listeners: Listeners) {
        for (socket, door) in listeners.sockets {
            let _ = self.sockets.send((socket, door, None));
        }
    }

    /// The listeners are closed when the sender of `wanted` is dropped.
    pub fn listen_until(&self, listeners: Listeners, wanted: watch::Receiver<()>) {
        for (socket, door) in listeners.sockets {
            let _ = self.sockets.send((socket, door, Some(wanted.clone())));
        }
    }

    /// Stops accepting, and returns when every connection has ended or been cut after `limit`.
    pub async fn drain(self, limit: Duration) {
        self.cutoff.send_replace(Some(Instant::now() + limit + connection::CLOSING_GRACE));
        drop(self.sockets);
        self.cutoff.closed().await;
    }
}

impl Worker {
    /// The newest.
    pub fn site(&self) -> Rc<Site> {
        let (news, site) = &mut *self.site.borrow_mut();
        if news.has_changed().unwrap_or(false) {
            *site = Rc::new(news.borrow_and_update().clone());
            self.limits.set(site.limits);
        }
        site.clone()
    }

    async fn run(
        self: Rc<Self>,
        intake: Option<Intake>,
        mut inbox: mpsc::Receiver<Accepted>,
        cutoff: watch::Receiver<Option<Instant>>,
    ) {
        if let Some((mut sockets, team)) = intake {
            let (worker, cutoff) = (self.clone(), cutoff.clone());
            spawn_local(async move {
                while let Some(socket) = sockets.recv().await {
                    spawn_local(worker.clone().accept(socket, team.clone(), cutoff.clone()));
                }
            });
        }
        // The inbox closes when the last listener has.
        while let Some(accepted) = inbox.recv().await {
            self.serve(accepted);
        }
        self.closing_since.set(Some(Instant::now()));
        self.connections.borrow().iter().for_each(|(_, waker)| waker.wake_by_ref());
        let cutoff = cutoff.borrow().unwrap_or_else(Instant::now);
        while self.load.0.load(Relaxed) > 0 && tokio::time::timeout_at(cutoff, self.emptied.notified()).await.is_ok() {}
    }

    async fn accept(
        self: Rc<Self>,
        (socket, door, mut wanted): Listening,
        team: Vec<Colleague>,
        mut cutoff: watch::Receiver<Option<Instant>>,
    ) -> io::Result<()> {
        let socket = crate::sys::sockets::watch(socket, Interest::READABLE)?;
        // The rest of the descriptors are for apps, without which no connection could be served.
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let by_default = (descriptors / 4 * 3).min(MOST_DEFAULT_CONNECTIONS) as usize;
        let mut last_complaint: Option<Instant> = None;
        let mut complain = |cause: &dyn std::fmt::Display| {
            if last_complaint.is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL) {
                last_complaint = Some(Instant::now());
                tracing::warn!("cannot accept connections: {cause}");
            }
        };
        loop {
            let accepted = tokio::select! {
                biased;
                _ = cutoff.changed() => break,
                Some(Err(_)) = async { Some(wanted.as_mut()?.changed().await) } => break,
                accepted = socket.async_io(Interest::READABLE, |socket| accept(socket, &door)) => accepted,
            };
            let most = self.site().limits.max_connections.unwrap_or(by_default);
            match accepted {
                Ok(accepted) if team.iter().map(|colleague| colleague.load.0.load(Relaxed)).sum::<usize>() >= most => {
                    complain(&format_args!("{most} are open, which is the limit"));
                    turn_away(accepted);
                }
                Ok(accepted) => self.hand_over(accepted, &team),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    complain(&error);
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        // These clients think that they are connected, and closing the listener would reset them.
        while let Ok(accepted) = accept(socket.get_ref(), &door) {
            self.hand_over(accepted, &team);
        }
        Ok(())
    }

    fn hand_over(self: &Rc<Self>, mut accepted: Accepted, team: &[Colleague]) {
        let least_busy = team.iter().min_by_key(|colleague| colleague.load.0.load(Relaxed));
        if let Some(colleague) = least_busy.filter(|colleague| !Arc::ptr_eq(&colleague.load, &self.load)) {
            colleague.load.0.fetch_add(1, Relaxed);
            let Err(refused) = colleague.inbox.try_send(accepted) else { return };
            colleague.load.0.fetch_sub(1, Relaxed);
            accepted = refused.into_inner();
        }
        self.load.0.fetch_add(1, Relaxed);
        self.serve(accepted);
    }

    fn serve(self: &Rc<Self>, (stream, peer, door): Accepted) {
        let worker = self.clone();
        spawn_local(async move {
            let waker = std::future::poll_fn(|cx| cx.waker().clone().into()).await;
            let key = worker.connections.borrow_mut().insert(waker);
            if let Ok(stream) = tokio::net::TcpStream::from_std(stream) {
                connection::serve(&worker, stream, peer, door).await;
            }
            worker.connections.borrow_mut().remove(key);
            if worker.load.0.fetch_sub(1, Relaxed) == 1 {
                worker.emptied.notify_waiters();
            }
        });
    }
}

/// Non-blocking from the start, which saves a system call.
fn accept(listener: &std::os::fd::OwnedFd, door: &Door) -> io::Result<Accepted> {
    use rustix::net::SocketFlags;
    let (socket, peer) = rustix::net::acceptfrom_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
    Ok((socket.into(), peer.ok_or(io::ErrorKind::ConnectionAborted)?.try_into()?, door.clone()))
}

/// With no task and no wait. A TLS client only sees the close.
fn turn_away((mut stream, _, door): Accepted) {
    use std::io::{Read, Write};
    if door.scheme == Scheme::Http {
        // Unread bytes would turn the close into a reset.
        let _ = stream.read(&mut [0; 4096]);
        let _ = stream.write(TOO_MANY);
    }
}
