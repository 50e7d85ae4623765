//! HTTP/2 from a client, on the h2 crate. Each stream is a task on the connection's worker, with limits of its own.
//!
//! hyper's server cannot send interim responses, and hides a response's body from us while its client is not reading.

mod body;
mod head_timer;
mod reply;
mod serve;
mod tunnel;

pub(super) use serve::serve;
