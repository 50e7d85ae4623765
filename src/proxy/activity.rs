//! What a client's connection is waiting for, so that one timer can limit every kind of wait.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Wait {
    /// For the first byte of a request.
    #[default]
    Idle,
    /// For the rest of a head, and of a body small enough to buffer.
    Request,
    /// For the client to read.
    Reader,
    /// For a slot or for the app. Those waits have limits of their own.
    App,
}

impl Wait {
    pub fn limit(self) -> Option<Duration> {
        match self {
            Self::Idle => Some(Duration::from_secs(75)),
            Self::Request | Self::Reader => Some(Duration::from_secs(60)),
            Self::App => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Activity {
    serving: Cell<u32>,
    receiving: Cell<bool>,
    write_blocked: Cell<bool>,
    /// Rises whenever something is written. A wait with the same count is the same wait.
    progress: Cell<u64>,
}

/// Marks a request as being served, until its response body is dropped.
pub(super) struct Serving(Rc<Activity>);

impl Activity {
    pub fn wait(&self) -> (Wait, u64) {
        let wait = match () {
            () if self.write_blocked.get() => Wait::Reader,
            () if self.serving.get() > 0 => Wait::App,
            () if self.receiving.get() => Wait::Request,
            () => Wait::Idle,
        };
        (wait, self.progress.get())
    }

    pub fn serve(self: &Rc<Self>) -> Serving {
        self.serving.update(|count| count + 1);
        Serving(self.clone())
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.serving.update(|count| count - 1);
    }
}

/// A client's socket, which notes its activity.
pub(super) struct Watched {
    pub stream: TcpStream,
    pub activity: Rc<Activity>,
}

impl Watched {
    fn note_write(&self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.activity.write_blocked.set(result.is_pending());
        if result.is_ready() {
            self.activity.receiving.set(false);
            self.activity.progress.update(|count| count + 1);
        }
        result
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.activity.receiving.set(true);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.note_write(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = crate::sys::tcp::poll_write_parts(&mut self.stream, cx, parts);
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
