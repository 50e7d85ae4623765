//! Connections to an app with `protocol: tcp`, and finding out whether a new instance can answer them.

mod opening;
mod probe;

pub use opening::{FirstBytes, Opening, open_unproven, stays_open};
