//! The default policy. It minimises idle instance-seconds plus a price for each late request.
//!
//! Four things vote, and the highest count wins: the `rate` of arrivals, through queueing theory in `staffing`; each
//! level's own history of `gaps`, for what is bursty; the `rhythm` of what comes by the clock; and a `backlog`.
//!
//! The constants in these files were fitted with `cargo bench --bench scaling`. Cost is flat around each.

mod backlog;
mod gaps;
mod rate;
mod rhythm;
mod staffing;
mod tradeoff;
mod votes;

pub use tradeoff::LATE;
pub(super) use votes::Adaptive;
