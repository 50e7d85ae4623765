//! The names that get a certificate by ACME, each with a task that renews it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use super::managed::{ManagedName, OrderProgress};
use super::order::AcmeAuthority;
use super::renewer::Renewer;
use crate::config;
use crate::routing::{CertificateClaim, Router};
use crate::telemetry::Telemetry;

/// The most new certificates for version and instance names in one run. A stranger could ask for a thousand.
const MOST_SECONDARY_NAMES: usize = 20;

pub struct AcmeCertificates {
    authority: AcmeAuthority,
    /// The router says which names may have a certificate. Without one, no name may.
    router: watch::Sender<Option<Arc<Router>>>,
    folder: PathBuf,
    names: Mutex<HashMap<String, Arc<ManagedName>>>,
    secondary_names: AtomicUsize,
    control: tokio::runtime::Handle,
    telemetry: Arc<Telemetry>,
}

impl AcmeCertificates {
    pub fn new(settings: config::Acme, root: &Path, telemetry: Arc<Telemetry>) -> Self {
        // Each authority has a folder, so that a staging authority's certificates are not taken for the real one's.
        let directory = settings.directory.trim_start_matches("https://");
        let folder = root.join(directory.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-"));
        Self {
            authority: AcmeAuthority::new(settings, folder.join("account.json")),
            router: watch::Sender::default(),
            folder,
            names: Mutex::default(),
            secondary_names: AtomicUsize::new(0),
            control: tokio::runtime::Handle::current(),
            telemetry,
        }
    }

    /// Takes up a new router. Names whose last order failed try again, as the cause may have been mended.
    pub fn follow(&self, router: Option<Arc<Router>>) {
        self.router.send_replace(router);
        for managed in self.names.lock().values() {
            managed.reloaded.notify_waiters();
        }
    }

    fn certificate_claim(&self, name: &str) -> Option<CertificateClaim> {
        self.router.borrow().as_ref()?.certificate_claim(name)
    }

    pub fn covers(&self, name: &str) -> bool {
        self.certificate_claim(name).is_some()
    }

    pub fn certificate(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        let names = self.names.lock();
        let state = names.get(name)?.state.borrow();
        Some(state.valid_certificate()?.key.clone())
    }

    pub fn expiries(&self) -> Vec<(String, SystemTime)> {
        let mut expiries = Vec::new();
        for (name, managed) in self.names.lock().iter() {
            if let Some(certificate) = &managed.state.borrow().certificate {
                expiries.push((name.clone(), certificate.not_after));
            }
        }
        expiries
    }

    pub fn http_answer(&self, token: &str) -> Option<String> {
        self.authority.http_answers.lock().get(token).cloned()
    }

    pub fn tls_answer(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        self.authority.tls_answers.lock().get(name).cloned()
    }

    pub fn has_failed(&self, name: &str) -> bool {
        self.names.lock().get(name).is_some_and(|managed| managed.state.borrow().progress != OrderProgress::Sound)
    }

    /// Holds a handshake while the name's certificate is being read or ordered.
    pub async fn wait_for(self: &Arc<Self>, name: &str) {
        let Some(managed) = self.manage(name) else { return };
        if managed.state.borrow().valid_certificate().is_some() {
            return;
        }
        managed.expired.notify_one();
        let mut state = managed.state.subscribe();
        let _ = state
            .wait_for(|state| state.valid_certificate().is_some() || state.progress == OrderProgress::Failed)
            .await;
    }

    /// Keeps a certificate for the name from now on, if it may have one.
    pub fn include(self: &Arc<Self>, name: &str) {
        self.manage(name);
    }

    /// Starts the name's renewer, unless it has one. Every handshake takes this lock, so no file is read here.
    fn manage(self: &Arc<Self>, name: &str) -> Option<Arc<ManagedName>> {
        let mut names = self.names.lock();
        if let Some(managed) = names.get(name) {
            return Some(managed.clone());
        }
        let claim = self.certificate_claim(name)?;
        let managed = Arc::new(ManagedName::default());
        names.insert(name.into(), managed.clone());
        self.control.spawn(self.clone().keep_fresh_while_claimed(name.into(), claim, managed.clone()));
        Some(managed)
    }

    async fn keep_fresh_while_claimed(
        self: Arc<Self>,
        name: String,
        claim: CertificateClaim,
        managed: Arc<ManagedName>,
    ) {
        let mut router = self.router.subscribe();
        let is_lost =
            |router: &Option<Arc<Router>>| router.as_ref().and_then(|router| router.certificate_claim(&name)).is_none();
        tokio::select! {
            biased;
            _ = router.wait_for(is_lost) => {}
            () = self.keep_fresh(&name, claim, &managed) => {}
        }
        self.names.lock().remove(&name);
        // This releases any handshake that waits for the certificate.
        managed.set_progress(OrderProgress::Failed);
    }

    async fn keep_fresh(&self, name: &str, claim: CertificateClaim, managed: &ManagedName) {
        let renewer = Renewer::open(name, &self.folder, &self.authority, managed);
        let is_new_secondary = claim == CertificateClaim::Secondary && managed.state.borrow().certificate.is_none();
        if is_new_secondary && self.secondary_names.fetch_add(1, Relaxed) >= MOST_SECONDARY_NAMES {
            managed.set_progress(OrderProgress::Failed);
            // The task stays, so that the name is remembered as failed.
            return std::future::pending().await;
        }
        renewer.keep_fresh(&self.telemetry).await;
    }
}
