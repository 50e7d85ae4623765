//! A load generator that never hides a stall, and that can say where a cold start goes.
//!
//! It knows HTTP, and of a proxy only what [`Control`] offers.

pub mod arrivals;
pub mod client;
pub mod coldstart;
pub mod compare;
pub mod load;
pub mod report;
mod server_timing;
mod spread;
pub mod threshold;

use serde::Serialize;

pub use spread::{Spread, Times};

/// The proxy's side of a measurement, for one service.
pub trait Control {
    /// Returns when no instance is running, and the next request would wake one in this way.
    fn sleep(&self, wake: Wake) -> impl Future<Output = anyhow::Result<()>>;
    fn gauges(&self) -> impl Future<Output = anyhow::Result<Gauges>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Cold,
    /// From standby.
    Thaw,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Gauges {
    pub instances: usize,
    pub queued: usize,
}
