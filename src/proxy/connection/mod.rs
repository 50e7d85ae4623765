//! One client's connection, from its first byte to its last.

mod activity;
mod head_timer;
mod http1;
mod http2;
mod stream;

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::pin;
use std::rc::Rc;

use idlewake_http1::PassedFields;
use tokio::io::Interest;
use tokio::net::TcpStream;

pub(super) use activity::{Activity, CLOSING_GRACE, Hold, Watched};
pub(super) use http2::STREAM_WINDOW;

use super::listener::Door;
use super::login::Logins;
use super::origin::Scheme;
use super::tunnel::Tunnel;
use super::worker::Worker;
use crate::sys;
use stream::{ClientStream, Transport};

/// What the requests of one connection share.
pub(super) struct Peer {
    pub worker: Rc<Worker>,
    pub address: IpAddr,
    pub address_text: String,
    pub door: Door,
    pub activity: Rc<Activity>,
    /// What an HTTP/1.1 connection turns into, once its 101 has been written.
    pub tunnel: Cell<Option<Box<Tunnel>>>,
    /// The headers of an app's response, on their way to an HTTP/1.1 client.
    pub passed_fields: RefCell<PassedFields>,
    pub logins: RefCell<Logins>,
    socket: RawFd,
}

impl Peer {
    /// Returns if the client closes its end. Reading shows that only when no body is left unread.
    pub async fn hangs_up(&self) {
        // With this interest, tokio wakes us for the close alone and not for the waiting bytes.
        let interest = Interest::READABLE | Interest::PRIORITY;
        match sys::sockets::duplicate(self.socket).and_then(|socket| sys::sockets::watch(socket, interest)) {
            Ok(socket) => drop(socket.ready(Interest::PRIORITY).await),
            Err(_) => std::future::pending().await,
        }
    }
}

pub(super) async fn serve(worker: &Rc<Worker>, stream: TcpStream, address: SocketAddr, door: Door) {
    let address = address.ip().to_canonical();
    let peer = Rc::new(Peer {
        worker: worker.clone(),
        address,
        address_text: address.to_string(),
        door,
        activity: Activity::expecting_request(),
        tunnel: Cell::default(),
        passed_fields: RefCell::default(),
        logins: RefCell::default(),
        socket: stream.as_raw_fd(),
    });
    let talk = pin!(talk(&peer, Watched::new(stream, peer.activity.clone())));
    peer.activity.limit(talk, worker).await;
}

// All but HTTP/1.1 is boxed, to keep small what every idle connection holds.
async fn talk(peer: &Rc<Peer>, socket: Watched) -> Option<()> {
    let tls = peer.worker.site().tls.as_ref().filter(|_| peer.door.scheme == Scheme::Https).map(|(tls, _)| tls.clone());
    let transport = match tls {
        Some(tls) => Transport::Tls(Box::new(Box::pin(tls.accept(socket)).await.ok()??)),
        _ => Transport::Plain(socket),
    };
    let mut stream = ClientStream::new(transport);
    if !stream.chose_http2() {
        stream = http1::serve(peer, stream).await?;
    }
    Box::pin(http2::serve(peer, stream)).await;
    Some(())
}
