//! The claims by which commands keep a service awake.

use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;

use crate::config::Name;

#[derive(Clone)]
pub(super) struct AwakeClaim {
    pub service: Name,
    /// What `status` calls the claim's owner.
    pub owner: String,
}

pub(super) struct AwakeClaims {
    claims: Mutex<Slab<AwakeClaim>>,
    changed: Arc<Notify>,
}

/// Keeps a service awake until it is dropped. The service's idle time begins then.
#[must_use]
pub struct AwakeGuard {
    claims: Arc<AwakeClaims>,
    key: usize,
}

impl AwakeClaims {
    pub fn new(changed: Arc<Notify>) -> Self {
        Self { claims: Mutex::default(), changed }
    }

    pub fn add(self: &Arc<Self>, claim: AwakeClaim) -> AwakeGuard {
        let key = self.claims.lock().insert(claim);
        self.changed.notify_one();
        AwakeGuard { claims: self.clone(), key }
    }

    pub fn all(&self) -> Vec<AwakeClaim> {
        self.claims.lock().iter().map(|(_, claim)| claim.clone()).collect()
    }
}

impl Drop for AwakeGuard {
    fn drop(&mut self) {
        self.claims.claims.lock().remove(self.key);
        self.claims.changed.notify_one();
    }
}
