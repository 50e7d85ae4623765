//! Runtimes that need no new thread once they have started.
//!
//! Tokio panics if blocking work finds its pool empty and no thread can be made, as when an app has used up the
//! process limit. With one thread in the pool, it queues the work instead.

use std::time::Duration;

use tokio::runtime::{Builder, Handle};

/// The pool never shrinks, so this also bounds what a burst of work leaves behind.
const MOST_BLOCKING_THREADS: usize = 64;

/// A single-threaded runtime whose blocking threads never end, and never wake without work.
pub fn builder() -> Builder {
    let mut builder = Builder::new_current_thread();
    builder.enable_all().thread_keep_alive(Duration::MAX).max_blocking_threads(MOST_BLOCKING_THREADS);
    builder
}

/// Starts the first blocking thread of a runtime from [`builder`]. Call it before any app runs.
pub fn reserve_blocking_thread(runtime: &Handle) {
    runtime.spawn_blocking(|| {});
}
