//! A deadline that passed while the proxy was paused, as by a laptop's sleep, says nothing about an app.

use std::time::Duration;

/// A timer in a running process is no later than this.
const USUAL_LATENESS: Duration = Duration::from_millis(5);
/// After a pause this long, the app may have been paused too.
const LONG_PAUSE: Duration = Duration::from_millis(250);
/// This is enough to read what an app sent during a short pause.
const CATCHING_UP: Duration = Duration::from_millis(100);

/// How much longer to wait, when the end of a wait of `limit` is noticed `overdue`. A wait is extended only once.
pub fn extension(overdue: Duration, limit: Duration) -> Option<Duration> {
    if overdue <= USUAL_LATENESS {
        None
    } else if overdue < LONG_PAUSE {
        Some(CATCHING_UP)
    } else {
        Some(limit.max(CATCHING_UP))
    }
}
