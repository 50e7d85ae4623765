//! Which requests keep a version awake, for `status` and `explain` to name.

use slab::Slab;

use crate::engine::Time;

/// Only so many requests a second are noted, so that heavy traffic pays next to nothing.
const NOTES_A_SECOND: u32 = 16;
/// How many pairs of a path and a user agent are remembered.
const KEPT_REQUESTS: usize = 8;
/// A longer path or user agent is cut.
const TEXT_BYTES: usize = 160;

#[derive(Clone, Debug)]
pub struct RecentRequest {
    pub path: String,
    pub user_agent: String,
    /// How often it was noted, which under heavy traffic is less often than it came.
    pub count: u32,
    pub last: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamKind {
    Events,
    Upgraded,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpenStream {
    pub kind: StreamKind,
    pub path: String,
}

/// Passive requests are never noted.
#[derive(Default)]
pub struct TrafficNotes {
    requests: Vec<RecentRequest>,
    /// Each holds a slot or is an upgraded connection, which limits their number.
    streams: Slab<OpenStream>,
    second_began: Time,
    notes_this_second: u32,
}

impl TrafficNotes {
    pub fn requests(&self) -> &[RecentRequest] {
        &self.requests
    }

    pub fn streams(&self) -> impl Iterator<Item = &OpenStream> {
        self.streams.iter().map(|(_, stream)| stream)
    }

    /// Whether a request that gets its slot now is to be noted.
    pub(super) fn takes_another(&mut self, now: Time) -> bool {
        if now.seconds_since(self.second_began) >= 1.0 {
            self.second_began = now;
            self.notes_this_second = 0;
        }
        if self.notes_this_second == NOTES_A_SECOND {
            return false;
        }
        self.notes_this_second += 1;
        true
    }

    /// The oldest entry's buffers are used again, so nothing is allocated once all entries exist.
    pub(super) fn add_request(&mut self, now: Time, path: &str, user_agent: &str) {
        let path = cut(path);
        let user_agent = cut(user_agent);
        let is_same = |known: &&mut RecentRequest| known.path == path && known.user_agent == user_agent;
        if let Some(known) = self.requests.iter_mut().find(is_same) {
            known.count = known.count.saturating_add(1);
            known.last = now;
            return;
        }
        if self.requests.len() < KEPT_REQUESTS {
            let buffer = || String::with_capacity(TEXT_BYTES);
            self.requests.push(RecentRequest { path: buffer(), user_agent: buffer(), count: 0, last: Time::ZERO });
        }
        let Some(oldest) = self.requests.iter_mut().min_by_key(|known| (known.last, known.count)) else { return };
        oldest.path.replace_range(.., path);
        oldest.user_agent.replace_range(.., user_agent);
        oldest.count = 1;
        oldest.last = now;
    }

    /// Returns the key for [`Self::remove_stream`].
    pub(super) fn add_stream(&mut self, kind: StreamKind, path: &str) -> usize {
        self.streams.insert(OpenStream { kind, path: cut(path).into() })
    }

    pub(super) fn remove_stream(&mut self, key: Option<usize>) {
        if let Some(key) = key {
            self.streams.remove(key);
        }
    }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES)]
}
