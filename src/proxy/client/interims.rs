//! An app's interim responses, such as `103 Early Hints`, on their way to the client's connection.

use std::cell::{Cell, RefCell};

use idlewake_http1::{Interim, MAX_INTERIMS};

/// The connection looks here each time that it has polled its request, so nothing needs waking.
#[derive(Default)]
pub(in crate::proxy) struct Interims {
    waiting: RefCell<Vec<Interim>>,
    count: Cell<usize>,
}

impl Interims {
    pub fn add(&self, interim: Interim) {
        if self.count.get() < MAX_INTERIMS {
            self.count.update(|count| count + 1);
            self.waiting.borrow_mut().push(interim);
        }
    }

    pub fn take(&self) -> Vec<Interim> {
        self.waiting.take()
    }
}
