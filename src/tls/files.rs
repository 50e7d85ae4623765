//! Certificates from files, picked up again when the files change.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use parking_lot::Mutex;

use super::certificate::Certificate;
use crate::config::{CertificatePair, Problem};
use crate::telemetry::{Condition, Telemetry};

/// The least time between two reads of the files. Handshakes do the reading, so that an idle proxy does none.
const READ_INTERVAL: Duration = Duration::from_millis(500);

/// An alert comes at most this long before a certificate expires.
const LONGEST_WARNING: Duration = Duration::from_secs(14 * 86_400);
const CHECK_WHILE_FRESH: Duration = Duration::from_secs(3600);
const CHECK_WHILE_EXPIRING: Duration = Duration::from_secs(60);

pub(super) struct CertificateFile {
    pair: CertificatePair,
    loaded: Mutex<LoadedCertificate>,
}

struct LoadedCertificate {
    certificate: Arc<Certificate>,
    /// The files as last read, good or bad. Times are not compared, since a swapped link or a copy may have any time.
    texts: Option<PemTexts>,
    read_at: Instant,
}

#[derive(Clone, PartialEq)]
struct PemTexts {
    chain: Vec<u8>,
    key: Vec<u8>,
}

impl PemTexts {
    fn read(pair: &CertificatePair) -> anyhow::Result<Self> {
        let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        Ok(Self { chain: read(&pair.cert)?, key: read(&pair.key)? })
    }

    fn parse(&self) -> anyhow::Result<Arc<Certificate>> {
        Certificate::from_pem(&self.chain, &self.key).map(Arc::new)
    }
}

impl CertificateFile {
    pub fn open(pair: &CertificatePair) -> Result<Self, Problem> {
        let problem = |error: anyhow::Error| {
            pair.place.problem(format!("{}: {error:#}", pair.cert.display()), "give a PEM chain, and its key")
        };
        let texts = PemTexts::read(pair).map_err(problem)?;
        let certificate = texts.parse().map_err(problem)?;
        let loaded = LoadedCertificate { certificate, texts: Some(texts), read_at: Instant::now() };
        Ok(Self { pair: pair.clone(), loaded: Mutex::new(loaded) })
    }

    pub fn name(&self) -> String {
        self.pair.cert.display().to_string()
    }

    /// Holds an alert while the certificate is close to expiry.
    pub async fn watch_expiry(self: Arc<Self>, telemetry: Arc<Telemetry>) {
        let mut alert = None;
        loop {
            let certificate = self.current();
            let pause = match warning_time(&certificate).duration_since(SystemTime::now()) {
                Ok(until_warning) => {
                    alert = None;
                    until_warning.min(CHECK_WHILE_FRESH)
                }
                Err(_) => {
                    if alert.is_none() {
                        let expiry = httpdate::fmt_http_date(certificate.not_after);
                        let message = format!("it has not been renewed, and is valid until {expiry}");
                        alert = Some(telemetry.alerts.raise(Condition::Certificate, &self.name(), &message));
                    }
                    CHECK_WHILE_EXPIRING
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    pub fn current(&self) -> Arc<Certificate> {
        let mut loaded = self.loaded.lock();
        if loaded.read_at.elapsed() >= READ_INTERVAL {
            self.reload(&mut loaded);
        }
        loaded.certificate.clone()
    }

    /// The old certificate serves until the new chain and key match, since the two files rarely change in one step.
    fn reload(&self, loaded: &mut LoadedCertificate) {
        loaded.read_at = Instant::now();
        let texts = PemTexts::read(&self.pair);
        if texts.as_ref().ok() == loaded.texts.as_ref() {
            return;
        }
        loaded.texts = texts.as_ref().ok().cloned();
        match texts.and_then(|texts| texts.parse()) {
            Ok(certificate) => {
                tracing::info!("reloaded {}", self.name());
                loaded.certificate = certificate;
            }
            Err(error) => tracing::warn!("keeping the old certificate for {}: {error:#}", self.name()),
        }
    }
}

/// When the certificate in a file expires.
pub fn expiry_of(pair: &CertificatePair) -> Result<SystemTime, Problem> {
    Ok(CertificateFile::open(pair)?.current().not_after)
}

/// The alert waits until two thirds of the usual time for renewal have passed, so that a renewing tool has its turn.
fn warning_time(certificate: &Certificate) -> SystemTime {
    let renewal_period = certificate.not_after.duration_since(certificate.renewal()).unwrap_or_default();
    certificate.not_after - (renewal_period / 3).min(LONGEST_WARNING)
}
