//! One worker thread's view of the proxy.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::config::ConnectionLimits;
use crate::proxy::site::Site;

pub(in crate::proxy) struct Worker {
    pub index: usize,
    /// These are the site's, as of the last look at it.
    pub limits: Cell<ConnectionLimits>,
    pub closing_since: Cell<Option<Instant>>,
    closing: Notify,
    published: RefCell<watch::Receiver<Site>>,
    /// The worker has a copy of its own, so that a request's hold on it is not shared with other threads.
    site: RefCell<Rc<Site>>,
}

impl Worker {
    pub fn new(index: usize, mut published: watch::Receiver<Site>) -> Self {
        let site = Rc::new(published.borrow_and_update().clone());
        Self {
            index,
            limits: Cell::new(site.limits),
            closing_since: Cell::new(None),
            closing: Notify::new(),
            published: published.into(),
            site: site.into(),
        }
    }

    pub fn begin_closing(&self) {
        self.closing_since.set(Some(Instant::now()));
        self.closing.notify_waiters();
    }

    /// Returns once the proxy is shutting down.
    pub async fn closes(&self) {
        if self.closing_since.get().is_none() {
            self.closing.notified().await;
        }
    }

    /// Returns the newest site.
    pub fn site(&self) -> Rc<Site> {
        let mut published = self.published.borrow_mut();
        let mut site = self.site.borrow_mut();
        if published.has_changed().unwrap_or(false) {
            *site = Rc::new(published.borrow_and_update().clone());
            self.limits.set(site.limits);
        }
        site.clone()
    }
}
