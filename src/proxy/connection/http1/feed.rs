//! A request's body, from the connection that reads it to whoever sends it on. That may be a task on another thread.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use crate::upstream::ExchangeError;

/// One piece at a time, and only on demand: the first demand is what lets a client send its body at all.
#[derive(Default)]
struct Shared {
    piece: Option<Bytes>,
    state: State,
    /// Present while a piece is wanted.
    taker: Option<Waker>,
    giver: Option<Waker>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Open,
    Complete,
    Failed,
}

pub(super) struct Feed(Arc<Mutex<Shared>>);

pub(super) struct FedBody {
    shared: Arc<Mutex<Shared>>,
    remaining: Option<u64>,
}

impl Feed {
    pub fn open(length: Option<u64>) -> (Self, FedBody) {
        let shared = Arc::<Mutex<Shared>>::default();
        (Self(shared.clone()), FedBody { shared, remaining: length })
    }

    pub fn poll_demand(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = self.0.lock();
        shared.giver = shared.taker.is_none().then(|| cx.waker().clone());
        if shared.giver.is_none() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// `None` says that the body was malformed.
    pub fn give(&self, piece: Option<Bytes>, is_last: bool) {
        let mut shared = self.0.lock();
        if is_last {
            shared.state = if piece.is_some() { State::Complete } else { State::Failed };
        }
        shared.piece = piece.filter(|piece| !piece.is_empty());
        shared.taker.take().into_iter().for_each(Waker::wake);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if self.0.lock().state == State::Open {
            self.give(None, true);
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
                remaining.iter_mut().for_each(|remaining| *remaining -= piece.len() as u64);
                Poll::Ready(Some(Ok(Frame::data(piece))))
            }
            (None, State::Complete) => Poll::Ready(None),
            (None, State::Failed) => Poll::Ready(Some(Err(ExchangeError::ClientAborted))),
            (None, State::Open) => {
                shared.taker = Some(cx.waker().clone());
                // The connection's own task looks for demand next in any case.
                shared.giver.take().filter(|giver| !giver.will_wake(cx.waker())).into_iter().for_each(Waker::wake);
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        let shared = self.shared.lock();
        shared.piece.is_none() && shared.state == State::Complete
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
