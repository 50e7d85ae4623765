//! Certificates from an ACME authority: which names get one, and when.

mod order;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use tokio::sync::{Notify, watch};

use super::certificate::Certificate;
use crate::config::{self, Challenge, duration::show};
use crate::files::write_whole;
use crate::routing::{Router, Standing};
use crate::telemetry::{Condition, Telemetry};
use order::Authority;

/// Ten times longer with each failure. An attempt may fail both challenges, and authorities allow few failures an hour.
const FIRST_BACK_OFF: Duration = Duration::from_secs(60);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(6 * 3600);
const ORDER_TIMEOUT: Duration = Duration::from_secs(180);
/// Timers stand still while a machine sleeps, so the wall clock is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
/// New certificates for version and instance names, in one run. A stranger could ask for a thousand.
const MOST_SECONDARY_NAMES: usize = 20;

pub(super) struct Acme {
    authority: Authority,
    challenge: Option<Challenge>,
    /// Says which names are ours. With none, no name is.
    router: watch::Sender<Option<Arc<Router>>>,
    folder: PathBuf,
    names: Mutex<HashMap<String, Arc<Managed>>>,
    secondary_names: AtomicUsize,
    control: tokio::runtime::Handle,
    telemetry: Arc<Telemetry>,
}

pub(super) struct Managed {
    state: watch::Sender<State>,
    /// A handshake found it due.
    due: Notify,
}

#[derive(Default)]
struct State {
    certificate: Option<Certificate>,
    backing_off: bool,
}

impl State {
    fn valid(&self) -> Option<&Certificate> {
        self.certificate.as_ref().filter(|certificate| SystemTime::now() < certificate.not_after)
    }

    fn until_renewal(&self) -> Option<Duration> {
        self.certificate.as_ref()?.renewal().duration_since(SystemTime::now()).ok()
    }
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
            challenge: settings.challenge,
            authority: Authority::new(settings, folder.join("account.json")),
            router: watch::Sender::default(),
            folder,
            names: Mutex::default(),
            secondary_names: AtomicUsize::new(0),
            control: tokio::runtime::Handle::current(),
            telemetry,
        }
    }

    pub fn follow(&self, router: Option<Arc<Router>>) {
        self.router.send_replace(router);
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

    /// Holds a handshake while the name's certificate is being ordered.
    pub async fn wait_for(self: &Arc<Self>, name: &str) {
        let Some(managed) = self.manage(name) else { return };
        if managed.state.borrow().until_renewal().is_none() {
            managed.due.notify_one();
        }
        let _ = managed.state.subscribe().wait_for(|state| state.valid().is_some() || state.backing_off).await;
    }

    /// From now on the name has a certificate, if it may.
    pub fn manage(self: &Arc<Self>, name: &str) -> Option<Arc<Managed>> {
        let mut names = self.names.lock();
        if let Some(managed) = names.get(name) {
            return Some(managed.clone());
        }
        let standing = self.standing(name)?;
        let stored = std::fs::read(self.path(name)).ok().and_then(|pem| Certificate::from_pem(&pem, &pem).ok());
        if stored.is_none()
            && standing == Standing::Secondary
            && self.secondary_names.fetch_add(1, Relaxed) >= MOST_SECONDARY_NAMES
        {
            return None;
        }
        let state = watch::Sender::new(State { certificate: stored, backing_off: false });
        let managed = Arc::new(Managed { state, due: Notify::new() });
        names.insert(name.into(), managed.clone());
        self.control.spawn(self.clone().keep_fresh_while_ours(name.into(), managed.clone()));
        Some(managed)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.pem"))
    }

    /// Its alert ends with it.
    async fn keep_fresh_while_ours(self: Arc<Self>, name: String, managed: Arc<Managed>) {
        let mut router = self.router.subscribe();
        let is_lost =
            |router: &Option<Arc<Router>>| router.as_ref().and_then(|router| router.standing(&name)).is_none();
        tokio::select! {
            biased;
            _ = router.wait_for(is_lost) => {}
            () = self.keep_fresh(&name, &managed) => {}
        }
        self.names.lock().remove(&name);
        // A handshake may be waiting.
        managed.state.send_modify(|state| state.backing_off = true);
    }

    async fn keep_fresh(&self, name: &str, managed: &Managed) {
        let (mut failures, mut alert) = (0, None);
        loop {
            let until_renewal = managed.state.borrow().until_renewal();
            if let Some(wait) = until_renewal {
                let _ = tokio::time::timeout(wait.min(LONGEST_SLEEP), managed.due.notified()).await;
                continue;
            }
            match self.renew(name).await {
                Ok(certificate) => {
                    tracing::info!("got a certificate for {name}");
                    (failures, alert) = (0, None);
                    managed.state.send_replace(State { certificate: Some(certificate), backing_off: false });
                }
                Err(error) => {
                    let wait = back_off(failures);
                    failures += 1;
                    tracing::error!("cannot get a certificate for {name}: {error:#}; trying again in {}", show(wait));
                    alert.get_or_insert_with(|| {
                        self.telemetry.raise(Condition::Certificate, name, &format!("{error:#}"))
                    });
                    managed.state.send_modify(|state| state.backing_off = true);
                    tokio::time::sleep(wait).await;
                    managed.state.send_modify(|state| state.backing_off = false);
                }
            }
        }
    }

    async fn renew(&self, name: &str) -> anyhow::Result<Certificate> {
        // Only one of ports 443 and 80 may be reachable, and an authority says which only by failing.
        let order = async {
            match self.authority.order(name, self.challenge.unwrap_or(Challenge::TlsAlpn)).await {
                Err(first) if self.challenge.is_none() => self
                    .authority
                    .order(name, Challenge::Http)
                    .await
                    .map_err(|second| second.context(format!("{first:#}; then"))),
                result => result,
            }
        };
        let pem = tokio::time::timeout(ORDER_TIMEOUT, order).await??;
        let certificate = Certificate::from_pem(pem.as_bytes(), pem.as_bytes())?;
        anyhow::ensure!(
            SystemTime::now() < certificate.renewal(),
            "the new certificate is already due for renewal; check this machine's clock"
        );
        if let Err(error) = write_whole(&self.path(name), pem.as_bytes(), 0o600) {
            tracing::error!("the certificate for {name} will not survive a restart: {error}");
        }
        Ok(certificate)
    }
}

fn back_off(failures: u32) -> Duration {
    FIRST_BACK_OFF.saturating_mul(10u32.saturating_pow(failures)).min(LONGEST_BACK_OFF)
}

#[cfg(test)]
mod tests {
    #[test]
    fn failures_back_off_to_a_cap() {
        assert_eq!(
            [0, 1, 2, 3, 4, 99].map(|failures| super::back_off(failures).as_secs()),
            [60, 600, 6000, 21_600, 21_600, 21_600]
        );
    }
}
