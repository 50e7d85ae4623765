//! The limit on a wait for an app, which does not count a pause of the proxy against the app.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Instant;

use super::timer::LazyTimer;
use crate::pause;

#[derive(Default)]
pub(super) struct AppTimer {
    timer: LazyTimer,
    extension: Option<Extension>,
}

#[derive(Clone, Copy)]
struct Extension {
    of_deadline: Instant,
    until: Instant,
}

impl AppTimer {
    /// `limit` is the length of the wait that ends at `deadline`.
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant, limit: Duration) -> Poll<()> {
        loop {
            let end = self.extended(deadline).unwrap_or(deadline);
            ready!(self.timer.poll_until(cx, end));
            if self.has_expired(deadline, limit) {
                return Poll::Ready(());
            }
        }
    }

    pub fn has_expired(&mut self, deadline: Instant, limit: Duration) -> bool {
        let now = Instant::now();
        if now < deadline {
            return false;
        }
        if let Some(until) = self.extended(deadline) {
            return now >= until;
        }
        let Some(more) = pause::extension(now - deadline, limit) else { return true };
        self.extension = Some(Extension { of_deadline: deadline, until: now + more });
        false
    }

    fn extended(&self, deadline: Instant) -> Option<Instant> {
        let extension = self.extension?;
        if extension.of_deadline == deadline { Some(extension.until) } else { None }
    }
}

/// Returns `None` if the app's part, `work`, has not ended within `limit`.
pub async fn wait_for_app<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    let mut timer = AppTimer::default();
    tokio::select! {
        biased;
        result = work => Some(result),
        () = poll_fn(|cx| timer.poll_until(cx, deadline, limit)) => None,
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_wait_that_ends_during_a_pause_begins_again_once() {
        let limit = Duration::from_secs(10);
        let wait = tokio::spawn(wait_for_app(limit, pending::<()>()));
        tokio::task::yield_now().await;
        tokio::time::advance(6 * limit).await;
        let resumed = Instant::now();
        assert_eq!(wait.await.unwrap(), None);
        assert_eq!(resumed.elapsed(), limit);
    }
}
