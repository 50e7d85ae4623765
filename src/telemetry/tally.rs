//! How many requests ended in each way. No client can add a key.

use std::collections::BTreeMap;

use super::outcome::{Reason, RequestEnd, RequestOutcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray, strum::EnumCount)]
pub enum Class {
    /// The request ended before it had a status.
    #[strum(serialize = "none")]
    NoStatus,
    #[strum(serialize = "1xx")]
    Informational,
    #[strum(serialize = "2xx")]
    Success,
    #[strum(serialize = "3xx")]
    Redirection,
    #[strum(serialize = "4xx")]
    ClientError,
    #[strum(serialize = "5xx")]
    ServerError,
    /// The response was cut after its status had gone out.
    #[strum(serialize = "broken")]
    Broken,
}

/// How a connection to a service with `protocol: tcp` ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray, strum::EnumCount)]
#[strum(serialize_all = "snake_case")]
pub enum ConnectionEnd {
    Closed,
    ClientLeft,
    Broken,
    Refused,
}

#[derive(Clone, Default)]
pub struct Tally {
    by_class: [u64; <Class as strum::EnumCount>::COUNT],
    connections: [u64; <ConnectionEnd as strum::EnumCount>::COUNT],
    by_reason: BTreeMap<Reason, u64>,
}

impl Class {
    fn of(outcome: &RequestOutcome) -> Self {
        let Some(status) = outcome.status else { return Self::NoStatus };
        if matches!(outcome.end, RequestEnd::Broken(_)) {
            return Self::Broken;
        }
        match status.as_u16() {
            ..200 => Self::Informational,
            200..300 => Self::Success,
            300..400 => Self::Redirection,
            400..500 => Self::ClientError,
            500.. => Self::ServerError,
        }
    }
}

impl ConnectionEnd {
    fn of(end: RequestEnd) -> Self {
        match end {
            RequestEnd::AppAnswered | RequestEnd::ProxyAnswered => Self::Closed,
            RequestEnd::ClientLeft => Self::ClientLeft,
            RequestEnd::Broken(_) => Self::Broken,
            RequestEnd::Refused(_) => Self::Refused,
        }
    }
}

impl Tally {
    pub fn count(&mut self, outcome: &RequestOutcome) {
        self.by_class[Class::of(outcome) as usize] += 1;
        self.count_reason(outcome.end);
    }

    pub fn count_connection(&mut self, end: RequestEnd) {
        self.connections[ConnectionEnd::of(end) as usize] += 1;
        self.count_reason(end);
    }

    pub fn connections_with(&self, end: ConnectionEnd) -> u64 {
        self.connections[end as usize]
    }

    fn count_reason(&mut self, end: RequestEnd) {
        if let Some(reason) = end.reason() {
            *self.by_reason.entry(reason).or_default() += 1;
        }
    }

    pub fn of_class(&self, class: Class) -> u64 {
        self.by_class[class as usize]
    }

    pub fn with_reason(&self, reason: Reason) -> u64 {
        self.by_reason.get(&reason).copied().unwrap_or(0)
    }
}
