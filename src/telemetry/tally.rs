//! How requests were answered. No client can add a key.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::StatusCode;
use parking_lot::Mutex;

const CLASSES: [&str; 6] = ["none", "1xx", "2xx", "3xx", "4xx", "5xx"];

#[derive(Default)]
pub struct Tally {
    by_class: [AtomicU64; CLASSES.len()],
    refusals: Mutex<BTreeMap<&'static str, u64>>,
}

impl Tally {
    /// With no status, the client left before there was one.
    pub fn count(&self, status: Option<StatusCode>, refusal: Option<&'static str>) {
        self.by_class[status.map_or(0, |status| usize::from(status.as_u16() / 100).min(5))].fetch_add(1, Relaxed);
        if let Some(reason) = refusal {
            *self.refusals.lock().entry(reason).or_default() += 1;
        }
    }

    pub fn by_class(&self) -> impl Iterator<Item = (&'static str, u64)> {
        CLASSES.into_iter().zip(&self.by_class).map(|(class, count)| (class, count.load(Relaxed)))
    }

    pub fn refusals(&self) -> BTreeMap<&'static str, u64> {
        self.refusals.lock().clone()
    }
}
