//! One client's connection, from its first byte to its last.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::activity::{Activity, Wait, Watched};
use super::handler;
use super::worker::Worker;
use crate::sys;
use crate::upstream::LazyTimer;

/// At shutdown, the time that a quiet connection has to deliver a request that is on its way.
pub(super) const CLOSING_GRACE: Duration = Duration::from_millis(500);
const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_BUFFER_BYTES: usize = 256 * 1024;

/// What the requests of one connection share.
pub(super) struct Peer<'a> {
    pub worker: &'a Worker,
    pub address: IpAddr,
    pub address_text: String,
    pub activity: Rc<Activity>,
    socket: RawFd,
}

impl Peer<'_> {
    /// Returns if the client closes its end. hyper sees that only when no body is left unread.
    pub async fn hangs_up(&self) {
        // With this interest, tokio wakes us for the close alone and not for the waiting bytes.
        let interest = Interest::READABLE | Interest::PRIORITY;
        match sys::sockets::duplicate(self.socket).and_then(|socket| sys::sockets::watch(socket, interest)) {
            Ok(socket) => drop(socket.ready(Interest::PRIORITY).await),
            Err(_) => std::future::pending().await,
        }
    }
}

pub(super) async fn serve(worker: &Worker, stream: TcpStream, peer: SocketAddr) {
    let address = peer.ip().to_canonical();
    let activity = Rc::<Activity>::default();
    let peer = Peer {
        worker,
        address,
        address_text: address.to_string(),
        activity: activity.clone(),
        socket: stream.as_raw_fd(),
    };
    let service = service_fn(|request| async { Ok::<_, Infallible>(handler::handle(&peer, request).await) });
    let mut builder = http1::Builder::new();
    builder.header_read_timeout(None).max_header_size(MAX_HEAD_BYTES).max_buf_size(MAX_BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(Watched { stream, activity }), service));

    let (mut timer, mut current, mut since) = (LazyTimer::default(), peer.activity.wait(), Instant::now());
    let mut is_last_request = false;
    poll_fn(|cx| {
        loop {
            if connection.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            let waiting @ (wait, _) = peer.activity.wait();
            let closing_since = worker.closing_since.get();
            if closing_since.is_some() && wait == Wait::App && !std::mem::replace(&mut is_last_request, true) {
                connection.as_mut().graceful_shutdown();
                continue;
            }
            let is_new = std::mem::replace(&mut current, waiting) != waiting;
            let Some(limit) = wait.limit() else { return Poll::Pending };
            if is_new {
                since = Instant::now();
            }
            let deadline =
                closing_since.filter(|_| wait != Wait::Reader).map_or(since + limit, |closing| closing + CLOSING_GRACE);
            return timer.poll_until(cx, deadline);
        }
    })
    .await;
}
