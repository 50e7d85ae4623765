//! What makes a TCP socket cheap, toward clients and apps alike.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::{Domain, Socket, Type};
use tokio::io::AsyncWrite;

/// Up to this size, a copy and `send` cost less than `writev`, which goes through the file layer.
const GATHER_BYTES: usize = 8 * 1024;

/// A non-blocking socket, to bind or connect to `address`. Accepted sockets inherit its options.
pub fn socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    if address.ip().to_canonical().is_loopback() {
        // Loopback has no congestion, and BBR's model and pacing cost CPU. A machine may forbid the choice.
        let _ = socket.set_tcp_congestion(b"reno");
    }
    Ok(socket)
}

/// Writes the parts with one system call.
pub fn poll_write_parts(
    stream: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
    parts: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    thread_local!(static GATHERED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    if parts.iter().map(|part| part.len()).sum::<usize>() > GATHER_BYTES {
        return Pin::new(stream).poll_write_vectored(cx, parts);
    }
    GATHERED.with_borrow_mut(|gathered| {
        gathered.clear();
        parts.iter().for_each(|part| gathered.extend_from_slice(part));
        Pin::new(stream).poll_write(cx, gathered)
    })
}
