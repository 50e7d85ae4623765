//! The pending queue, and a queue for each seat. All are ordered by age.

use std::collections::{BTreeMap, BTreeSet};

use super::Time;

/// A place in a queue. Older tickets sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    pub arrived: Time,
    serial: u64,
    pub seat: Option<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Queues {
    /// `None` is the pending queue. No queue here is empty.
    by_seat: BTreeMap<Option<u32>, BTreeSet<Ticket>>,
    issued: u64,
}

impl Queues {
    pub fn push(&mut self, seat: Option<u32>, arrived: Time) -> Ticket {
        self.issued += 1;
        let ticket = Ticket { arrived, serial: self.issued, seat };
        self.by_seat.entry(seat).or_default().insert(ticket);
        ticket
    }

    pub fn remove(&mut self, ticket: Ticket) {
        if let Some(queue) = self.by_seat.get_mut(&ticket.seat)
            && queue.remove(&ticket)
            && queue.is_empty()
        {
            self.by_seat.remove(&ticket.seat);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_seat.is_empty()
    }

    pub fn len(&self, seat: Option<u32>) -> usize {
        self.by_seat.get(&seat).map_or(0, BTreeSet::len)
    }

    pub fn head(&self, seat: Option<u32>) -> Option<Ticket> {
        self.by_seat.get(&seat)?.first().copied()
    }

    /// The oldest ticket of each queue.
    pub fn heads(&self) -> impl Iterator<Item = Ticket> {
        self.by_seat.values().filter_map(|queue| queue.first().copied())
    }

    /// When each request in the pending queue arrived, oldest first.
    pub fn pending_arrivals(&self) -> impl Iterator<Item = Time> {
        self.by_seat.get(&None).into_iter().flatten().map(|ticket| ticket.arrived)
    }
}
