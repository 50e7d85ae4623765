//! A change in the count of instances, as the operator is told of it.

use std::fmt;
use std::time::Duration;

use super::reasons::{Failure, RetireReason, StartReason};
use super::time::Time;
use crate::config::duration::show;

#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    pub trigger: Trigger,
    pub before: u32,
    pub after: u32,
    pub in_flight: u32,
    pub waiting: usize,
    pub decided: Time,
    /// The time until the last of its instances was ready, or gone.
    pub took: Duration,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    Out(StartReason),
    In(RetireReason),
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Out(reason) => reason.fmt(f),
            Self::In(reason) => reason.fmt(f),
        }
    }
}

impl fmt::Display for Resize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { trigger, before, after, in_flight, waiting, took, failure, .. } = self;
        match failure {
            None => write!(f, "scaled from {before} to {after} in {}", show(*took)),
            Some(failure) => write!(f, "scaling from {before} to {after} failed after {} ({failure})", show(*took)),
        }?;
        write!(f, ", with {in_flight} in flight and {waiting} waiting: {trigger}")
    }
}
