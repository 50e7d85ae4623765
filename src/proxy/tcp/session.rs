//! A client that is connected to an instance: bytes both ways, and the rules by which that ends.

use std::future::poll_fn;
use std::os::fd::AsRawFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::Instant;

use super::flow::{FailedSocket, Flow};
use crate::config::Service;
use crate::proxy::client::{Worker, resets};
use crate::sys::tcp;
use crate::telemetry::{Reason, RequestEnd};
use crate::upstream::LazyTimer;

/// Once the app has closed its side, the client may be silent this long. A pooled one would never notice the close.
const HALF_CLOSED_SILENCE: Duration = Duration::from_secs(5);
/// When its instance leaves, a connection that waits for no answer is closed after this much silence.
const LEAVING_SILENCE: Duration = Duration::from_millis(250);

pub(super) struct Session {
    client: TcpStream,
    app: TcpStream,
    to_app: Flow,
    to_client: Flow,
    /// Whether the client spoke last.
    awaits_answer: bool,
    idle_limit: Option<Duration>,
    /// How long it may go on once its instance is leaving.
    leaving_limit: Duration,
    leaving_since: Option<Instant>,
    /// This is `None` while no limit on silence applies, which saves reading the clock.
    silent_since: Option<Instant>,
    timer: LazyTimer,
    /// Ends if the client resets the connection or stops answering keepalives. A read shows that too, so this is made
    /// only once the client is not being read.
    client_reset: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

/// When a session is to be cut, and what its outcome then is.
struct Cutoff {
    time: Instant,
    end: RequestEnd,
}

impl Session {
    /// `unsent` is what has been read from the client already.
    pub fn new(client: TcpStream, app: TcpStream, unsent: Vec<u8>, awaits_answer: bool, service: &Service) -> Self {
        Self {
            client,
            app,
            awaits_answer,
            to_app: Flow::new(unsent),
            to_client: Flow::new(Vec::new()),
            idle_limit: service.limits.tcp_idle_timeout,
            // A server may wait for its clients before it stops, and must have time left for that before it is killed.
            leaving_limit: service.lifecycle.drain_timeout.min(service.lifecycle.stop_grace / 2),
            leaving_since: None,
            silent_since: None,
            timer: LazyTimer::default(),
            client_reset: None,
        }
    }

    pub fn bytes_to_client(&self) -> u64 {
        self.to_client.bytes
    }

    /// The worker wakes each of its connections when it begins to close.
    pub async fn run(&mut self, instance_leaves: impl Future<Output = ()>, worker: &Worker) -> RequestEnd {
        let mut instance_leaves = pin!(instance_leaves);
        let end = poll_fn(|cx| {
            if let Poll::Ready(end) = self.poll_flows(cx) {
                return Poll::Ready(end);
            }
            if self.leaving_since.is_none()
                && (worker.closing_since.get().is_some() || instance_leaves.as_mut().poll(cx).is_ready())
            {
                self.leaving_since = Some(Instant::now());
            }
            let Some(cutoff) = self.cutoff() else { return Poll::Pending };
            self.timer.poll_until(cx, cutoff.time).map(|()| cutoff.end)
        })
        .await;
        // An orderly close would pass for the end of the stream.
        match end {
            RequestEnd::ClientLeft => tcp::reset_on_close(&self.app),
            RequestEnd::Broken(Reason::AppClosed) => tcp::reset_on_close(&self.client),
            _ => {}
        }
        end
    }

    /// Both flows are polled even if one has failed, so that an app's last words before a reset are passed on.
    fn poll_flows(&mut self, cx: &mut Context<'_>) -> Poll<RequestEnd> {
        let asked_before = self.to_app.bytes;
        let answered_before = self.to_client.bytes;
        let had_app_closed = self.to_client.is_closed();
        let to_app = self.to_app.poll(cx, &mut self.client, &mut self.app);
        let to_client = self.to_client.poll(cx, &mut self.app, &mut self.client);
        if self.to_app.bytes != asked_before || self.to_client.bytes != answered_before {
            self.awaits_answer = self.to_app.bytes != asked_before;
            self.silent_since = None;
        }
        if self.to_client.is_closed() && !had_app_closed {
            self.silent_since = None;
        }
        match (to_app, to_client) {
            (Poll::Ready(Ok(())), Poll::Ready(Ok(()))) => Poll::Ready(RequestEnd::AppAnswered),
            (Poll::Ready(Err(FailedSocket::Source)), _) | (_, Poll::Ready(Err(FailedSocket::Sink))) => {
                Poll::Ready(RequestEnd::ClientLeft)
            }
            (Poll::Ready(Err(_)), _) | (_, Poll::Ready(Err(_))) => Poll::Ready(RequestEnd::Broken(Reason::AppClosed)),
            _ => self.poll_client_reset(cx).map(|()| RequestEnd::ClientLeft),
        }
    }

    fn poll_client_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.to_app.is_reading() {
            return Poll::Pending;
        }
        let socket = self.client.as_raw_fd();
        self.client_reset.get_or_insert_with(|| Box::pin(resets(socket))).as_mut().poll(cx)
    }

    fn cutoff(&mut self) -> Option<Cutoff> {
        let cutoffs = [self.idle_cutoff(), self.half_closed_cutoff(), self.leaving_cutoff()];
        cutoffs.into_iter().flatten().min_by_key(|cutoff| cutoff.time)
    }

    fn idle_cutoff(&mut self) -> Option<Cutoff> {
        Some(Cutoff { time: self.after_silence(self.idle_limit?), end: RequestEnd::Broken(Reason::StreamTimeout) })
    }

    fn half_closed_cutoff(&mut self) -> Option<Cutoff> {
        if !self.to_client.is_closed() || !self.to_app.is_reading() {
            return None;
        }
        Some(Cutoff { time: self.after_silence(HALF_CLOSED_SILENCE), end: RequestEnd::AppAnswered })
    }

    fn leaving_cutoff(&mut self) -> Option<Cutoff> {
        let mut time = self.leaving_since? + self.leaving_limit;
        let has_its_answer = !self.awaits_answer && self.to_client.is_reading();
        if has_its_answer || self.to_client.is_closed() {
            time = time.min(self.after_silence(LEAVING_SILENCE));
        }
        Some(Cutoff { time, end: RequestEnd::Broken(Reason::Stopped) })
    }

    fn after_silence(&mut self, limit: Duration) -> Instant {
        *self.silent_since.get_or_insert_with(Instant::now) + limit
    }
}
