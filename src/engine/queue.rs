//! The pending queue, and a queue for each number. All are ordered by age.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Time;

/// A place in a queue. Older tickets sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    pub arrived: Time,
    serial: u64,
    pub number: Option<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Queues {
    /// `None` is the pending queue. No queue here is empty.
    by_seat: BTreeMap<Option<u32>, BTreeSet<Ticket>>,
    issued: u64,
}

/// How fast a queue that never empties is being served.
#[derive(Debug, Default)]
pub(super) struct Pace {
    /// When the count began, with how many instances, and the count.
    window: Option<(Time, u32, u32)>,
    per_second: Option<f64>,
}

impl Pace {
    /// Less is too little to go by.
    const LEAST: (Duration, u32) = (Duration::from_secs(1), 20);

    pub fn note_grant(&mut self, now: Time, instances: u32) {
        match &mut self.window {
            Some((since, earlier, count)) if *earlier == instances => {
                *count += 1;
                if now - *since >= Self::LEAST.0 && *count >= Self::LEAST.1 {
                    self.per_second = Some(f64::from(*count) / (now - *since).as_secs_f64());
                    (*since, *count) = (now, 0);
                }
            }
            _ => *self = Self { window: Some((now, instances, 0)), per_second: None },
        }
    }

    /// With a tenth to spare, since the pace varies.
    pub fn is_too_slow(&self, ahead: usize, patience: Duration) -> bool {
        self.per_second.is_some_and(|per_second| ahead as f64 > per_second * patience.as_secs_f64() * 0.9)
    }
}

impl Queues {
    pub fn push(&mut self, number: Option<u32>, arrived: Time) -> Ticket {
        self.issued += 1;
        let ticket = Ticket { arrived, serial: self.issued, number };
        self.by_seat.entry(number).or_default().insert(ticket);
        ticket
    }

    pub fn remove(&mut self, ticket: Ticket) {
        for number in [ticket.number, None] {
            if self.by_seat.get_mut(&number).is_some_and(|queue| queue.remove(&ticket) && queue.is_empty()) {
                self.by_seat.remove(&number);
            }
        }
    }

    /// The requests keep their age.
    pub fn merge_into_pending(&mut self, is_abandoned: impl Fn(u32) -> bool) {
        let abandoned: Vec<_> = self
            .by_seat
            .extract_if(.., |number, _| number.is_some_and(&is_abandoned))
            .flat_map(|(_, queue)| queue)
            .collect();
        if !abandoned.is_empty() {
            self.by_seat.entry(None).or_default().extend(abandoned);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_seat.is_empty()
    }

    pub fn len(&self, number: Option<u32>) -> usize {
        self.by_seat.get(&number).map_or(0, BTreeSet::len)
    }

    pub fn head(&self, number: Option<u32>) -> Option<Ticket> {
        self.by_seat.get(&number)?.first().copied()
    }

    /// The oldest ticket of each queue.
    pub fn heads(&self) -> impl Iterator<Item = (Option<u32>, Ticket)> {
        self.by_seat.iter().filter_map(|(number, queue)| Some((*number, *queue.first()?)))
    }

    /// When each request in the pending queue arrived, oldest first.
    pub fn pending_arrivals(&self) -> impl Iterator<Item = Time> {
        self.by_seat.get(&None).into_iter().flatten().map(|ticket| ticket.arrived)
    }
}
