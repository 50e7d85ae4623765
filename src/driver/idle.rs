//! One instance's kept-alive connections.

use std::collections::VecDeque;
use std::time::Duration;

use crate::engine::Time;
use crate::upstream::Connection;

/// Under the shortest common keep-alive timeout: gunicorn's 2 s.
const IDLE_LIMIT: Duration = Duration::from_millis(1500);
/// No server closes a kept-alive connection this soon.
const SURELY_OPEN: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct IdleConnections {
    /// With the time each was parked, oldest first.
    parked: VecDeque<(Time, Connection)>,
    /// The longest that the app was seen to leave one open.
    longest_open: Duration,
}

impl IdleConnections {
    pub fn park(&mut self, now: Time, connection: Connection) {
        self.parked.push_back((now, connection));
    }

    /// The newest of this worker's, or else another's. When there is none to use, at least one has
    /// been closed to make room, or none was open: an instance never has more connections than slots.
    pub fn take(&mut self, now: Time, worker: usize, repeatable: bool) -> Option<Connection> {
        loop {
            let own = self.parked.iter().rposition(|(_, connection)| connection.worker() == worker);
            let (since, connection) = self.parked.remove(own.or(self.parked.len().checked_sub(1))?)?;
            if self.observe(now - since, &connection) {
                // The app may close it just as we write. A request that cannot be sent twice takes no such chance.
                let safe = repeatable || now - since <= SURELY_OPEN.max(self.longest_open / 2);
                return safe.then_some(connection);
            }
        }
    }

    pub fn close_expired(&mut self, now: Time) {
        while let Some((since, connection)) = self.parked.pop_front_if(|(since, _)| now - *since >= IDLE_LIMIT) {
            self.observe(now - since, &connection);
        }
    }

    pub fn next_expiry(&self) -> Option<Time> {
        self.parked.front().map(|(since, _)| *since + IDLE_LIMIT)
    }

    pub fn count(&self) -> usize {
        self.parked.len()
    }

    pub fn close_all(&mut self) {
        self.parked.clear();
    }

    fn observe(&mut self, idle_for: Duration, connection: &Connection) -> bool {
        let open = connection.is_quiet();
        if open {
            self.longest_open = self.longest_open.max(idle_for);
        }
        open
    }
}
