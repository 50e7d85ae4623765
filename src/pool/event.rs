//! What a pool tells its supervisor.

use tokio::time::Instant;

use crate::engine::{CpuQuery, InstanceId, Notice, Order, Resize};
use crate::telemetry::Phases;

#[derive(Debug)]
pub enum Event {
    Launch {
        id: InstanceId,
        name: u32,
        /// The reason, for the log.
        why: String,
    },
    Order(InstanceId, Order),
    CheckForWork {
        id: InstanceId,
        cpu: CpuQuery,
    },
    Resized(Box<Resize>),
    Notice(Box<Notice>),
    /// The forecast has a slot of history to store.
    Remember {
        slot: i64,
        load: f64,
    },
    /// The count of instances that are not frozen has changed.
    Running {
        count: u32,
        at: Instant,
    },
    /// The engine has another [`crate::engine::Presence`].
    PresenceChanged,
    FirstResponse {
        name: u32,
        phases: Box<Phases>,
    },
    /// Requests have begun to wait. This comes again only after [`super::Pool::stop_watching_queue`].
    QueueBegan,
    /// The memory budget holds nothing back any more.
    ShortageEnded,
}
