//! What a connection or a stream is waiting for, so that one timer can limit every kind of wait.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use rustix::net::SendFlags;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::proxy::worker::Worker;
use crate::sys::tcp::{self, Parcel};
use crate::upstream::LazyTimer;

/// At shutdown, the time that a quiet connection has to deliver a request that is on its way.
pub(in crate::proxy) const CLOSING_GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wait {
    /// For the first byte of a request, after this many.
    Idle(u64),
    /// For the rest of a head, and of a body small enough to buffer.
    Request(u64),
    /// For the client to read, after this many writes.
    Reader(u64),
    /// At shutdown, for HTTP/2 to send what its ended streams have left in its buffers, after this many writes.
    Flush(u64),
    /// For a slot or for the app. Those waits have limits of their own.
    App,
    /// So has the silence of an upgraded connection, but it does not hold up a shutdown.
    Tunnel,
}

#[derive(Default)]
pub(in crate::proxy) struct Activity {
    serving: Cell<u32>,
    tunnels: Cell<u32>,
    receiving: Cell<bool>,
    write_blocked: Cell<bool>,
    requests: Cell<u64>,
    /// Counts reads and writes.
    movements: Cell<u64>,
    writes: Cell<u64>,
    /// With HTTP/2, the connection's task. Its streams end in other tasks, and frames are no sign of a request.
    multiplexer: Cell<Option<Waker>>,
    is_multiplexed: Cell<bool>,
    /// Of an HTTP/2 stream: all that it can wait for now, but for its app, is its client's window.
    is_answered: Cell<bool>,
}

/// Marks a request as being served, or a tunnel as open, until dropped.
pub(in crate::proxy) struct Hold(Rc<Activity>, fn(&Activity) -> &Cell<u32>);

impl Activity {
    pub fn expecting_request() -> Rc<Self> {
        Rc::new(Self { receiving: Cell::new(true), ..Self::default() })
    }

    pub fn multiplex(&self) {
        self.is_multiplexed.set(true);
    }

    /// One that we answer ourselves takes no hold, and must put off the idle limit all the same.
    pub fn note_request(&self) {
        self.requests.update(|count| count + 1);
    }

    pub fn note_answer(&self) {
        self.is_answered.set(true);
    }

    fn is_serving(&self) -> bool {
        self.serving.get() > 0
    }

    pub fn movements(&self) -> u64 {
        self.movements.get()
    }

    pub fn serve(self: &Rc<Self>) -> Hold {
        self.hold(|activity| &activity.serving)
    }

    pub fn tunnel(self: &Rc<Self>) -> Hold {
        self.hold(|activity| &activity.tunnels)
    }

    fn hold(self: &Rc<Self>, counter: fn(&Self) -> &Cell<u32>) -> Hold {
        counter(self).update(|count| count + 1);
        self.note_request();
        Hold(self.clone(), counter)
    }

    /// A response body says `true` as it hands over a piece, and `false` when it is asked for the next.
    pub fn await_reader(&self, waits: bool) {
        self.write_blocked.set(waits);
        self.writes.update(|count| count + u64::from(waits));
    }

    fn wait(&self, is_closing: bool) -> Wait {
        match () {
            () if self.write_blocked.get() => Wait::Reader(self.writes.get()),
            () if self.is_serving() => Wait::App,
            () if self.tunnels.get() > 0 => Wait::Tunnel,
            () if self.is_answered.get() => Wait::Reader(self.writes.get()),
            () if is_closing && self.is_multiplexed.get() => Wait::Flush(self.writes.get()),
            () if self.receiving.get() && !self.is_multiplexed.get() => Wait::Request(self.requests.get()),
            () => Wait::Idle(self.requests.get()),
        }
    }

    /// Runs `work`, and drops it if any one wait outlasts its limit.
    pub async fn limit(&self, mut work: Pin<&mut impl Future>, worker: &Worker) {
        let (mut timer, mut current) = (LazyTimer::default(), None);
        poll_fn(|cx| {
            if work.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            let closing = worker.closing_since.get().map(|since| since + CLOSING_GRACE);
            let (wait, limits) = (self.wait(closing.is_some()), worker.limits.get());
            current.take_if(|(earlier, _)| *earlier != wait);
            let mut after = |limit| current.get_or_insert_with(|| (wait, Instant::now())).1 + limit;
            let deadline = match wait {
                Wait::Idle(_) => Some(closing.unwrap_or_else(|| after(limits.idle_timeout))),
                Wait::Request(_) => Some(closing.unwrap_or_else(|| after(limits.header_timeout))),
                Wait::Reader(_) => Some(after(limits.stall_timeout)),
                Wait::Flush(_) => Some(after(CLOSING_GRACE)),
                Wait::Tunnel => closing,
                Wait::App => None,
            };
            if self.is_multiplexed.get() && matches!(wait, Wait::App | Wait::Tunnel) {
                self.multiplexer.set(Some(cx.waker().clone()));
            }
            deadline.map_or(Poll::Pending, |deadline| timer.poll_until(cx, deadline))
        })
        .await;
    }
}

impl Hold {
    pub fn activity(&self) -> &Activity {
        &self.0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let counter = self.1(&self.0);
        counter.update(|count| count - 1);
        if counter.get() == 0
            && let Some(connection) = self.0.multiplexer.take()
        {
            connection.wake();
        }
    }
}

/// A socket that notes its activity.
pub(in crate::proxy) struct Watched {
    stream: TcpStream,
    activity: Rc<Activity>,
    flags: SendFlags,
}

impl Watched {
    pub fn new(stream: TcpStream, activity: Rc<Activity>) -> Self {
        Self { stream, activity, flags: SendFlags::empty() }
    }

    /// The next write is the last, and the socket is closed right after it. So the two can share a packet.
    pub fn expect_close(&mut self) {
        self.flags = SendFlags::MORE;
    }

    /// Where an orderly close would be taken for the end of the response.
    pub fn reset_on_close(&self) {
        let _ = socket2::SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
    }

    /// Sends a response's head, if that is still to go, and then has `write` put some of its body in the socket.
    pub fn poll_write_after(
        &mut self,
        cx: &mut Context<'_>,
        head: &mut Parcel,
        mut write: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        while !head.is_empty() {
            let result = head.poll_write(|parts| tcp::poll_send(&mut self.stream, cx, &parts[0], SendFlags::MORE));
            ready!(self.note_write(result))?;
        }
        self.note_write(tcp::poll_io(&self.stream, cx, Interest::WRITABLE, || write(&self.stream)))
    }

    fn note_write(&self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let activity = &self.activity;
        activity.write_blocked.set(result.is_pending());
        if result.is_ready() {
            activity.receiving.set(false);
            activity.writes.update(|count| count + 1);
            activity.movements.update(|count| count + 1);
        }
        result
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.activity.receiving.set(true);
        self.activity.movements.update(|count| count + 1);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let result = tcp::poll_send(&mut self.stream, cx, bytes, SendFlags::empty());
        self.note_write(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let flags = self.flags;
        let result = tcp::poll_write_parts(&mut self.stream, cx, parts, flags);
        self.note_write(result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
