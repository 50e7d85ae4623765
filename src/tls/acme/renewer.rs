//! The task that keeps one name's certificate fresh.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{anyhow, ensure};

use super::client::AskedToWait;
use super::failures::{FailedOrders, MOST_IN_AN_HOUR, back_off};
use super::managed::{ManagedName, NameState, OrderProgress};
use super::order::{AcmeAuthority, ChallengeFailed};
use super::schedule::RenewalSchedule;
use crate::config::Challenge;
use crate::config::duration::show;
use crate::files::write_whole;
use crate::telemetry::{Condition, Telemetry};
use crate::tls::certificate::Certificate;

/// Timers stand still while a machine sleeps, so the wall clock is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
/// Past this many failures, a retry by the clock tries one challenge only, which leaves a reload its chance.
const MOST_FOR_BOTH_CHALLENGES: usize = 3;

pub(super) struct Renewer<'a> {
    name: &'a str,
    authority: &'a AcmeAuthority,
    managed: &'a ManagedName,
    certificate_path: PathBuf,
    failures_path: PathBuf,
    failures: FailedOrders,
    /// The challenge to try next.
    challenge: Challenge,
}

impl<'a> Renewer<'a> {
    /// Reads what is stored for the name.
    pub fn open(name: &'a str, folder: &Path, authority: &'a AcmeAuthority, managed: &'a ManagedName) -> Self {
        let certificate_path = folder.join(format!("{name}.pem"));
        let stored = std::fs::read(&certificate_path).ok().and_then(|pem| Certificate::from_pem(&pem, &pem).ok());
        managed.state.send_modify(|state| state.certificate = stored);
        let failures_path = folder.join(format!("{name}.failures"));
        let failures = std::fs::read(&failures_path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self {
            name,
            authority,
            managed,
            certificate_path,
            failures_path,
            failures: failures.unwrap_or_default(),
            challenge: authority.settings.challenge.unwrap_or(Challenge::TlsAlpn),
        }
    }

    /// This never returns. Dropping the future ends its alert.
    pub async fn keep_fresh(mut self, telemetry: &Arc<Telemetry>) {
        let mut current = self.managed.state.borrow().certificate.clone();
        if let Some(stored) = &current {
            self.until_due(stored, RenewalSchedule::of_stored(stored, SystemTime::now())).await;
        }
        loop {
            let certificate = self.order_until_issued(current.as_ref(), telemetry).await;
            let state = NameState { certificate: Some(certificate.clone()), progress: OrderProgress::Sound };
            self.managed.state.send_replace(state);
            tracing::info!("got a certificate for {}", self.name);
            self.until_due(&certificate, RenewalSchedule::of_new(&certificate, SystemTime::now())).await;
            current = Some(certificate);
        }
    }

    async fn until_due(&self, certificate: &Certificate, mut schedule: RenewalSchedule) {
        while SystemTime::now() < certificate.not_after {
            if schedule.next_check <= SystemTime::now() {
                schedule.check(self.name, certificate, &self.authority.settings).await;
            }
            let now = SystemTime::now();
            if schedule.renewal <= now {
                return;
            }
            let wait = schedule.renewal.min(schedule.next_check).duration_since(now).unwrap_or_default();
            let _ = tokio::time::timeout(wait.min(LONGEST_SLEEP), self.managed.expired.notified()).await;
        }
    }

    async fn order_until_issued(&mut self, old: Option<&Certificate>, telemetry: &Arc<Telemetry>) -> Certificate {
        let name = self.name;
        let mut alert = None;
        let mut failed_attempts = 0;
        let mut most_for_both = MOST_FOR_BOTH_CHALLENGES;
        loop {
            let mut pause = Duration::ZERO;
            let error = if self.forced_wait().is_zero() {
                match self.attempt(old, most_for_both).await {
                    Ok(certificate) => return certificate,
                    Err(error) => {
                        pause = back_off(failed_attempts);
                        failed_attempts += 1;
                        error
                    }
                }
            } else {
                anyhow!("the authority's limits allow no order yet")
            };
            pause = pause.max(self.forced_wait());
            let reloaded = self.managed.reloaded.notified();
            self.managed.set_progress(OrderProgress::Failed);
            tracing::error!("cannot get a certificate for {name}: {error:#}; trying again in {}", show(pause));
            if alert.is_none() {
                alert = Some(telemetry.alerts.raise(Condition::Certificate, name, &format!("{error:#}")));
            }
            most_for_both = match tokio::time::timeout(pause, reloaded).await {
                Ok(()) => MOST_IN_AN_HOUR,
                Err(_) => MOST_FOR_BOTH_CHALLENGES,
            };
            self.managed.set_progress(OrderProgress::Retrying);
        }
    }

    /// How long the authority's limits forbid another order.
    fn forced_wait(&self) -> Duration {
        self.failures.wait(SystemTime::now(), MOST_IN_AN_HOUR)
    }

    /// Orders with one challenge, and then with the other unless that could pass `most_for_both` failures in an hour.
    /// Only one of ports 443 and 80 may be reachable, and an authority says which only by failing.
    async fn attempt(&mut self, old: Option<&Certificate>, most_for_both: usize) -> anyhow::Result<Certificate> {
        let tried = self.challenge;
        let first = match self.order(old).await {
            Ok(certificate) => return Ok(certificate),
            Err(error) => error,
        };
        if self.challenge == tried || !self.failures.wait(SystemTime::now(), most_for_both).is_zero() {
            return Err(first);
        }
        self.order(old).await.map_err(|second| second.context(format!("{first:#}; then")))
    }

    async fn order(&mut self, old: Option<&Certificate>) -> anyhow::Result<Certificate> {
        let result = self.sign_in_and_order(old).await;
        if let Err(error) = &result {
            self.learn_from(error)?;
        }
        result
    }

    /// A failure to sign in is not counted, since the authority's limit is on failed orders.
    async fn sign_in_and_order(&mut self, old: Option<&Certificate>) -> anyhow::Result<Certificate> {
        let account = self.authority.account().await?;
        let replaces = old.and_then(Certificate::identifier);
        let pem = self.authority.order(account, self.name, self.challenge, replaces).await;
        let result = pem.and_then(|pem| self.check_and_store(&pem));
        if result.is_err() {
            self.failures.add(SystemTime::now());
        }
        result
    }

    /// Notes a wait that the authority asked for, or changes the challenge that failed.
    fn learn_from(&mut self, error: &anyhow::Error) -> anyhow::Result<()> {
        if let Some(refusal) = AskedToWait::cause_of(error) {
            self.failures.refuse_until(SystemTime::now() + refusal.wait);
        } else if error.is::<ChallengeFailed>() && self.authority.settings.challenge.is_none() {
            self.challenge = match self.challenge {
                Challenge::Http => Challenge::TlsAlpn,
                Challenge::TlsAlpn => Challenge::Http,
            };
        }
        if let Err(error) = write_whole(&self.failures_path, &serde_json::to_vec(&self.failures)?, 0o600) {
            tracing::error!("a restart will forget the failed orders for {}: {error}", self.name);
        }
        Ok(())
    }

    fn check_and_store(&self, pem: &str) -> anyhow::Result<Certificate> {
        let certificate = Certificate::from_pem(pem.as_bytes(), pem.as_bytes())?;
        ensure!(
            SystemTime::now() < certificate.renewal(),
            "the new certificate is already due for renewal; check this machine's clock"
        );
        if let Err(error) = write_whole(&self.certificate_path, pem.as_bytes(), 0o600) {
            tracing::error!("the certificate for {} will not survive a restart: {error}", self.name);
        }
        Ok(certificate)
    }
}
