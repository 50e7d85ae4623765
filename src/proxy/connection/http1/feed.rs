//! A request's body, from the connection that reads it to whoever sends it on. That may be a task on another thread.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use crate::upstream::ExchangeError;

/// A body passes one piece at a time, and only on demand: the first demand is what lets a client send its body at all.
#[derive(Default)]
struct FeedBuffer {
    piece: Option<Bytes>,
    state: FeedState,
    /// This is present while a piece is wanted.
    taker: Option<Waker>,
    giver: Option<Waker>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum FeedState {
    #[default]
    Open,
    Complete,
    Failed,
}

pub(super) struct Feed(Arc<Mutex<FeedBuffer>>);

pub(super) struct FedBody {
    shared: Arc<Mutex<FeedBuffer>>,
    remaining: Option<u64>,
}

impl Feed {
    pub fn open(length: Option<u64>) -> (Self, FedBody) {
        let shared = Arc::<Mutex<FeedBuffer>>::default();
        (Self(shared.clone()), FedBody { shared, remaining: length })
    }

    pub fn poll_demand(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = self.0.lock();
        if shared.taker.is_some() {
            shared.giver = None;
            return Poll::Ready(());
        }
        shared.giver = Some(cx.waker().clone());
        Poll::Pending
    }

    pub fn give(&self, piece: Bytes, is_last: bool) {
        let mut shared = self.0.lock();
        if is_last {
            shared.state = FeedState::Complete;
        }
        if !piece.is_empty() {
            shared.piece = Some(piece);
        }
        shared.wake_taker();
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut shared = self.0.lock();
        if shared.state == FeedState::Open {
            shared.state = FeedState::Failed;
            shared.wake_taker();
        }
    }
}

impl FeedBuffer {
    fn wake_taker(&mut self) {
        if let Some(taker) = self.taker.take() {
            taker.wake();
        }
    }
}

impl Body for FedBody {
    type Data = Bytes;
    type Error = ExchangeError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, ExchangeError>>> {
        let Self { shared, remaining } = self.get_mut();
        let mut shared = shared.lock();
        match (shared.piece.take(), shared.state) {
            (Some(piece), _) => {
                if let Some(remaining) = remaining {
                    *remaining -= piece.len() as u64;
                }
                Poll::Ready(Some(Ok(Frame::data(piece))))
            }
            (None, FeedState::Complete) => Poll::Ready(None),
            (None, FeedState::Failed) => Poll::Ready(Some(Err(ExchangeError::ClientAborted))),
            (None, FeedState::Open) => {
                shared.taker = Some(cx.waker().clone());
                // The connection's own task looks for demand next in any case.
                if let Some(giver) = shared.giver.take()
                    && !giver.will_wake(cx.waker())
                {
                    giver.wake();
                }
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        let shared = self.shared.lock();
        shared.piece.is_none() && shared.state == FeedState::Complete
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
