//! A version's password and rate limits, with what they have counted.

mod admission;
mod rate_limit;

pub(super) use admission::{Admitted, Gates};
