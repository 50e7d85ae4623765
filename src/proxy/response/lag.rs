//! Whether a client is taking its response slowly.

use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use crate::proxy::client::Activity;
use crate::upstream::LazyTimer;

/// A client that keeps up makes room again sooner than this, so its response never goes to disk.
const LAG: Duration = Duration::from_millis(10);
/// A client that has taken much is a fast one, and may pause for longer. Without this, `peers 10MB` costs a third more.
const LAG_FOR_EACH_MEGABYTE: Duration = Duration::from_millis(15);
const LONGEST_LAG: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct LagTimer {
    blocked: Option<BlockedWrite>,
    timer: LazyTimer,
}

struct BlockedWrite {
    number: u64,
    since: Instant,
}

impl LagTimer {
    /// Ends when one write has waited too long for the client.
    pub fn poll(&mut self, cx: &mut Context<'_>, activity: &Activity, bytes_sent: u64) -> Poll<()> {
        let Some(number) = activity.blocked_write() else { return Poll::Pending };
        self.blocked.take_if(|blocked| blocked.number != number);
        let blocked = self.blocked.get_or_insert_with(|| BlockedWrite { number, since: Instant::now() });
        let lag = LAG + LAG_FOR_EACH_MEGABYTE.mul_f64(bytes_sent as f64 / 1e6);
        self.timer.poll_until(cx, blocked.since + lag.min(LONGEST_LAG))
    }
}
