//! One instance's kept-alive connections.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::engine::Time;
use crate::upstream::Connection;

/// Under the shortest common keep-alive timeout: gunicorn's 2 s.
const IDLE_LIMIT: Duration = Duration::from_millis(1500);
/// No server closes a kept-alive connection this soon.
const SURELY_OPEN: Duration = Duration::from_millis(25);

/// A client's connection that has connections to apps of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientId(u64);

impl ClientId {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Default)]
pub struct IdleConnections {
    /// With the time each was parked, oldest first.
    parked: VecDeque<(Time, Connection)>,
    /// Each of these serves one client alone, and waits for as long as that client stays. The oldest is first.
    private: VecDeque<(ClientId, Connection)>,
    /// The longest that the app was seen to leave one open.
    longest_open: Duration,
}

impl IdleConnections {
    pub fn park(&mut self, now: Time, connection: Connection) {
        self.parked.push_back((now, connection));
    }

    pub fn park_for(&mut self, client: ClientId, connection: Connection) {
        self.private.push_back((client, connection));
    }

    pub fn take_of(&mut self, client: ClientId) -> Option<Connection> {
        let index = self.private.iter().position(|(owner, _)| *owner == client)?;
        let (_, connection) = self.private.remove(index)?;
        connection.is_quiet().then_some(connection)
    }

    pub fn close_those_of(&mut self, client: ClientId) {
        self.private.retain(|(owner, _)| *owner != client);
    }

    /// Closes all but `most`. Private ones go last, since their clients must then log in again.
    pub fn keep_at_most(&mut self, most: usize) {
        while self.parked.len() + self.private.len() > most {
            if self.parked.pop_front().is_none() {
                self.private.pop_front();
            }
        }
    }

    /// The newest of this worker's shared connections, or else another worker's.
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

    pub fn close_all(&mut self) {
        self.keep_at_most(0);
    }

    fn observe(&mut self, idle_for: Duration, connection: &Connection) -> bool {
        let open = connection.is_quiet();
        if open {
            self.longest_open = self.longest_open.max(idle_for);
        }
        open
    }
}
