//! Certificates from files, picked up again when the files change.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use parking_lot::Mutex;

use super::certificate::Certificate;
use crate::config::{CertificatePair, Problem};
use crate::telemetry::{Condition, Telemetry};

/// Handshakes do the looking, so that an idle proxy does none.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

const LONGEST_WARNING: Duration = Duration::from_secs(14 * 86_400);

pub(super) struct CertificateFile {
    pair: CertificatePair,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    certificate: Arc<Certificate>,
    /// As last read, good or bad. Contents, since a swapped link or a copy may keep any time stamp.
    texts: Option<Texts>,
    looked: Instant,
}

type Texts = (Vec<u8>, Vec<u8>);

impl CertificateFile {
    pub fn open(pair: &CertificatePair) -> Result<Self, Problem> {
        let loaded = read(pair).and_then(|texts| Ok((Certificate::from_pem(&texts.0, &texts.1)?, texts)));
        let (certificate, texts) = loaded.map_err(|error| {
            pair.place.problem(format!("{}: {error:#}", pair.cert.display()), "give a PEM chain, and its key")
        })?;
        Ok(Self {
            pair: pair.clone(),
            loaded: Mutex::new(Loaded { certificate: certificate.into(), texts: Some(texts), looked: Instant::now() }),
        })
    }

    pub fn name(&self) -> String {
        self.pair.cert.display().to_string()
    }

    /// Whoever renews it has had its turn by the time that little of its life is left.
    pub async fn watch_expiry(&self, telemetry: &Arc<Telemetry>) {
        let mut alert = None;
        loop {
            let certificate = self.current();
            let margin = certificate.not_after.duration_since(certificate.renewal()).unwrap_or_default() / 3;
            let calm = (certificate.not_after - margin.min(LONGEST_WARNING)).duration_since(SystemTime::now()).ok();
            let message = || {
                format!(
                    "it has not been renewed, and is valid until {}",
                    httpdate::fmt_http_date(certificate.not_after)
                )
            };
            alert = calm.is_none().then(|| {
                alert.take().unwrap_or_else(|| telemetry.alerts.raise(Condition::Certificate, &self.name(), &message()))
            });
            tokio::time::sleep(calm.map_or(Duration::from_secs(60), |calm| calm.min(Duration::from_secs(3600)))).await;
        }
    }

    /// The old pair serves until the new one matches: the two files rarely change in one step.
    pub fn current(&self) -> Arc<Certificate> {
        let mut loaded = self.loaded.lock();
        if loaded.looked.elapsed() >= LOOK_INTERVAL {
            loaded.looked = Instant::now();
            let texts = read(&self.pair);
            if texts.as_ref().ok() != loaded.texts.as_ref() {
                loaded.texts = texts.as_ref().ok().cloned();
                match texts.and_then(|(chain, key)| Certificate::from_pem(&chain, &key)) {
                    Ok(certificate) => {
                        tracing::info!("reloaded {}", self.pair.cert.display());
                        loaded.certificate = certificate.into();
                    }
                    Err(error) => {
                        tracing::warn!("keeping the old certificate for {}: {error:#}", self.pair.cert.display())
                    }
                }
            }
        }
        loaded.certificate.clone()
    }
}

fn read(pair: &CertificatePair) -> anyhow::Result<Texts> {
    let read = |path: &std::path::Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    Ok((read(&pair.cert)?, read(&pair.key)?))
}
