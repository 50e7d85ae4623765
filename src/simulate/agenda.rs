//! What is going to happen on a virtual clock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slab::Slab;

use crate::engine::Time;

pub(super) struct Agenda<T> {
    /// The heap holds only keys, which are cheaper to move than the items.
    order: BinaryHeap<Reverse<(Time, usize)>>,
    items: Slab<T>,
}

impl<T> Agenda<T> {
    pub fn new() -> Self {
        Self { order: BinaryHeap::new(), items: Slab::new() }
    }

    pub fn add(&mut self, time: Time, item: T) {
        let key = self.items.insert(item);
        self.order.push(Reverse((time, key)));
    }

    pub fn next_time(&self) -> Option<Time> {
        let Reverse((time, _)) = self.order.peek()?;
        Some(*time)
    }

    /// Takes the earliest item, if its time has come.
    pub fn take_due(&mut self, now: Time) -> Option<T> {
        if self.next_time()? > now {
            return None;
        }
        let Reverse((_, key)) = self.order.pop()?;
        Some(self.items.remove(key))
    }
}
