//! The most recent entries, up to a size, for readers that come and go.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Entry;

pub struct Journal {
    ring: watch::Sender<Ring>,
    max_bytes: usize,
}

#[derive(Default)]
struct Ring {
    entries: VecDeque<Arc<Entry>>,
    bytes: usize,
    /// How many entries have fallen off the front.
    forgotten: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub entries: Vec<Arc<Entry>>,
    /// Where to go on reading.
    pub next: u64,
}

impl Ring {
    fn end(&self) -> u64 {
        self.forgotten + self.entries.len() as u64
    }
}

fn size(entry: &Entry) -> usize {
    /// A map's node with its keys, or a decision with its text.
    const DETAIL_BYTES: usize = 512;
    let has_detail = !entry.phases_ms.is_empty() || entry.decision.is_some();
    size_of::<Entry>() + entry.message.capacity() + if has_detail { DETAIL_BYTES } else { 0 }
}

impl Journal {
    pub fn new(max_bytes: usize) -> Self {
        Self { ring: watch::Sender::default(), max_bytes }
    }

    pub fn push(&self, entry: Arc<Entry>) {
        self.ring.send_modify(|ring| {
            ring.bytes += size(&entry);
            ring.entries.push_back(entry);
            while ring.bytes > self.max_bytes
                && let Some(oldest) = ring.entries.pop_front()
            {
                ring.bytes -= size(&oldest);
                ring.forgotten += 1;
            }
        });
    }

    /// The last `limit` wanted entries from position `from` on.
    pub fn read(&self, from: u64, limit: usize, wanted: impl Fn(&Entry) -> bool) -> Page {
        let ring = self.ring.borrow();
        let unread = ring.entries.iter().skip(from.saturating_sub(ring.forgotten) as usize);
        let mut entries: Vec<_> = unread.rev().filter(|entry| wanted(entry)).take(limit).cloned().collect();
        entries.reverse();
        Page { entries, next: ring.end() }
    }

    /// Returns once there is an entry at position `from` or later.
    pub async fn wait_for(&self, from: u64) {
        let _ = self.ring.subscribe().wait_for(|ring| ring.end() > from).await;
    }
}
