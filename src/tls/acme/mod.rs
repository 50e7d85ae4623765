//! Certificates from an ACME authority: which names get one.

mod client;
mod failures;
mod order;
mod renewer;
mod schedule;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use crate::config;
use crate::routing::{Router, Standing};
use crate::telemetry::Telemetry;
use order::Authority;
use renewer::{Managed, Progress, Renewer};

/// New certificates for version and instance names, in one run. A stranger could ask for a thousand.
const MOST_SECONDARY_NAMES: usize = 20;

pub(super) struct Acme {
    authority: Authority,
    /// Says which names are ours. With none, no name is.
    router: watch::Sender<Option<Arc<Router>>>,
    folder: PathBuf,
    names: Mutex<HashMap<String, Arc<Managed>>>,
    secondary_names: AtomicUsize,
    control: tokio::runtime::Handle,
    telemetry: Arc<Telemetry>,
}

impl Acme {
    pub fn new(settings: config::Acme, root: &Path, telemetry: Arc<Telemetry>) -> Self {
        // A staging authority's certificates must not be taken for the real one's.
        let folder = root.join(
            settings
                .directory
                .trim_start_matches("https://")
                .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-"),
        );
        Self {
            authority: Authority::new(settings, folder.join("account.json")),
            router: watch::Sender::default(),
            folder,
            names: Mutex::default(),
            secondary_names: AtomicUsize::new(0),
            control: tokio::runtime::Handle::current(),
            telemetry,
        }
    }

    /// Names whose last order failed try again, as their cause may have been mended.
    pub fn follow(&self, router: Option<Arc<Router>>) {
        self.router.send_replace(router);
        for managed in self.names.lock().values() {
            managed.reloaded.notify_waiters();
        }
    }

    fn standing(&self, name: &str) -> Option<Standing> {
        self.router.borrow().as_ref()?.standing(name)
    }

    pub fn covers(&self, name: &str) -> bool {
        self.standing(name).is_some()
    }

    pub fn certificate(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        Some(self.names.lock().get(name)?.state.borrow().valid()?.key.clone())
    }

    pub fn expiries(&self) -> Vec<(String, SystemTime)> {
        self.names
            .lock()
            .iter()
            .filter_map(|(name, managed)| Some((name.clone(), managed.state.borrow().certificate.as_ref()?.not_after)))
            .collect()
    }

    pub fn http_answer(&self, token: &str) -> Option<String> {
        self.authority.http_answers.lock().get(token).cloned()
    }

    pub fn tls_answer(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        self.authority.tls_answers.lock().get(name).cloned()
    }

    pub fn has_failed(&self, name: &str) -> bool {
        self.names.lock().get(name).is_some_and(|managed| managed.state.borrow().progress != Progress::Sound)
    }

    /// Holds a handshake while the name's certificate is being read or ordered.
    pub async fn wait_for(self: &Arc<Self>, name: &str) {
        let Some(managed) = self.manage(name) else { return };
        if managed.state.borrow().valid().is_some() {
            return;
        }
        managed.expired.notify_one();
        let mut state = managed.state.subscribe();
        let _ = state.wait_for(|state| state.valid().is_some() || state.progress == Progress::Failed).await;
    }

    /// From now on the name has a certificate, if it may.
    pub fn include(self: &Arc<Self>, name: &str) {
        self.manage(name);
    }

    /// Every handshake takes this lock, so no file is read here.
    fn manage(self: &Arc<Self>, name: &str) -> Option<Arc<Managed>> {
        let mut names = self.names.lock();
        if let Some(managed) = names.get(name) {
            return Some(managed.clone());
        }
        let standing = self.standing(name)?;
        let managed = Arc::new(Managed::default());
        names.insert(name.into(), managed.clone());
        self.control.spawn(self.clone().keep_fresh_while_ours(name.into(), standing, managed.clone()));
        Some(managed)
    }

    async fn keep_fresh_while_ours(self: Arc<Self>, name: String, standing: Standing, managed: Arc<Managed>) {
        let mut router = self.router.subscribe();
        let is_lost =
            |router: &Option<Arc<Router>>| router.as_ref().and_then(|router| router.standing(&name)).is_none();
        tokio::select! {
            biased;
            _ = router.wait_for(is_lost) => {}
            () = self.keep_fresh(&name, standing, &managed) => {}
        }
        self.names.lock().remove(&name);
        // A handshake may be waiting.
        managed.set_progress(Progress::Failed);
    }

    async fn keep_fresh(&self, name: &str, standing: Standing, managed: &Managed) {
        let renewer = Renewer::open(name, &self.folder, &self.authority, managed);
        let is_new_secondary = standing == Standing::Secondary && managed.state.borrow().certificate.is_none();
        if is_new_secondary && self.secondary_names.fetch_add(1, Relaxed) >= MOST_SECONDARY_NAMES {
            managed.set_progress(Progress::Failed);
            return std::future::pending().await;
        }
        renewer.keep_fresh(&self.telemetry).await;
    }
}
