//! Which changes wait for which. These locks hold no data.
//!
//! A change that needs several takes them in this order: the deploy's, the reload's, services' by name, a release's,
//! the overrides'.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::error::ChangeError;
use crate::config::Name;

#[derive(Default)]
pub(super) struct Turns {
    services: parking_lot::Mutex<HashMap<Name, ServiceLocks>>,
    reload: Arc<Mutex<()>>,
    overrides: Arc<Mutex<()>>,
}

#[derive(Clone, Default)]
struct ServiceLocks {
    change: Arc<Mutex<()>>,
    deploy: Arc<Mutex<()>>,
    release: Arc<Mutex<()>>,
}

/// A turn ends when its last clone is dropped.
#[derive(Clone)]
pub(super) struct Turn {
    _guard: Arc<OwnedMutexGuard<()>>,
}

/// The right to change one service's versions. They stay as they are for as long as it is held.
#[derive(Clone)]
pub(super) struct ServiceTurn {
    pub service: Name,
    _turn: Turn,
}

impl Turns {
    /// Waits until no other change to the service is being tried. No change holds this through a build.
    pub async fn service(&self, service: &Name) -> ServiceTurn {
        let turn = wait_for(&self.locks_of(service).change).await;
        ServiceTurn { service: service.clone(), _turn: turn }
    }

    /// A deploy holds this through its build as well, so a second one is refused and does not wait.
    pub fn deploy(&self, service: &Name) -> Result<Turn, ChangeError> {
        match self.locks_of(service).deploy.try_lock_owned() {
            Ok(guard) => Ok(Turn { _guard: guard.into() }),
            Err(_) => Err(ChangeError::Conflict(format!("another deploy of `{service}` is under way"))),
        }
    }

    /// Two release commands of one service never run at once, since both may migrate one database.
    pub async fn release(&self, service: &Name) -> Turn {
        wait_for(&self.locks_of(service).release).await
    }

    pub async fn reload(&self) -> Turn {
        wait_for(&self.reload).await
    }

    /// While this is held, no command changes a version's overrides.
    pub async fn overrides(&self) -> Turn {
        wait_for(&self.overrides).await
    }

    fn locks_of(&self, service: &Name) -> ServiceLocks {
        self.services.lock().entry(service.clone()).or_default().clone()
    }
}

async fn wait_for(lock: &Arc<Mutex<()>>) -> Turn {
    Turn { _guard: lock.clone().lock_owned().await.into() }
}
