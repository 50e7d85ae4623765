//! TLS toward clients, and the three sources of its certificates.

mod acme;
mod certificate;
mod files;
mod local_ca;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use http::StatusCode;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::server::{Acceptor, ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

pub use local_ca::LocalCa;

use crate::config::{self, HostPattern, Project, normalize_host};
use crate::routing::Router;
use crate::telemetry::Telemetry;
use acme::Acme;
use files::CertificateFile;

const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

pub struct Folders {
    pub local_ca: PathBuf,
    pub acme: PathBuf,
}

pub struct Tls {
    sources: Arc<Sources>,
    config: Arc<ServerConfig>,
    challenge_config: Arc<ServerConfig>,
    redirect: Option<bool>,
    watchers: Mutex<JoinSet<()>>,
}

struct Sources {
    files: Vec<CertificateFile>,
    acme: Option<Arc<Acme>>,
    local_ca: LocalCa,
}

impl Tls {
    /// Call it on the control thread.
    pub fn new(settings: Option<&config::Tls>, folders: &Folders, telemetry: &Arc<Telemetry>) -> anyhow::Result<Self> {
        let files = settings
            .iter()
            .flat_map(|tls| &tls.certificates)
            .map(CertificateFile::open)
            .collect::<Result<Vec<_>, _>>()?;
        let acme = settings
            .and_then(|tls| tls.acme.clone())
            .map(|acme| Arc::new(Acme::new(acme, &folders.acme, telemetry.clone())));
        let sources = Arc::new(Sources { files, acme, local_ca: LocalCa::new(folders.local_ca.clone()) });
        let mut watchers = JoinSet::new();
        for index in 0..sources.files.len() {
            let (sources, telemetry) = (sources.clone(), telemetry.clone());
            watchers.spawn(async move { sources.files[index].watch_expiry(&telemetry).await });
        }
        // AES-128 first, as browsers ask: its suites use SHA-256, which processors have in hardware. SHA-384 is a tenth of a handshake.
        let mut provider = aws_lc_rs::default_provider();
        provider
            .cipher_suites
            .sort_by_key(|suite| !suite.suite().as_str().is_some_and(|name| name.contains("AES_128")));
        let builder = ServerConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(sources.clone());
        config.ignore_client_order = true;
        let mut challenge_config = config.clone();
        challenge_config.alpn_protocols = vec![ACME_PROTOCOL.into()];
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        // Tickets resume a session on any worker, with nothing stored for each client.
        config.ticketer = aws_lc_rs::Ticketer::new()?;
        Ok(Self {
            sources,
            config: config.into(),
            challenge_config: challenge_config.into(),
            redirect: settings.and_then(|tls| tls.redirect),
            watchers: watchers.into(),
        })
    }

    /// Starts ordering the certificates that the project names, and tries failed orders again.
    pub fn follow(&self, project: &Project, router: &Arc<Router>) {
        let Some(acme) = &self.sources.acme else { return };
        acme.follow(Some(router.clone()));
        let hosts = router.offers().iter().flat_map(|offer| &offer.hosts);
        let dispatched = project.dispatch.iter().filter_map(|rule| match &rule.host {
            HostPattern::Exact(host) => Some(host),
            HostPattern::Any | HostPattern::Suffix(_) => None,
        });
        for name in project.domains.iter().chain(hosts).chain(dispatched) {
            if self.sources.file_for(name).is_none() {
                acme.include(name);
            }
        }
    }

    /// It orders no more, as another takes its place.
    pub fn close(&self) {
        self.sources.acme.iter().for_each(|acme| acme.follow(None));
        self.watchers.lock().abort_all();
    }

    /// By file, or by host name.
    pub fn expiries(&self) -> Vec<(String, SystemTime)> {
        let files = self.sources.files.iter().map(|file| (file.name(), file.current().not_after));
        files.chain(self.sources.acme.iter().flat_map(|acme| acme.expiries())).collect()
    }

    /// `None` if the client was an authority, checking a challenge.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, stream: S) -> io::Result<Option<TlsStream<S>>> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        if is_challenge(&start.client_hello()) {
            start.into_stream(self.challenge_config.clone()).await?.shutdown().await?;
            return Ok(None);
        }
        if let Some(name) = server_name(&start.client_hello())
            && let Some(acme) = self.sources.acme_for(&name)
        {
            acme.wait_for(&name).await;
        }
        start.into_stream(self.config.clone()).await.map(Some)
    }

    /// Whether the settings put this host on HTTPS, though its certificate may be yet to come.
    pub fn redirects(&self, host: &str) -> bool {
        let sources = &self.sources;
        let is_public =
            || sources.file_for(host).is_some() || sources.acme.as_ref().is_some_and(|acme| acme.covers(host));
        self.redirect.map_or_else(is_public, |redirect| redirect && (LocalCa::covers(host) || is_public()))
    }

    /// How a plain request for this host is sent to HTTPS, or `None` if it is served where it is.
    pub fn redirect_status(&self, host: &str) -> Option<StatusCode> {
        if !self.redirects(host) {
            return None;
        }
        match self.sources.acme_for(host) {
            Some(acme) if !LocalCa::covers(host) && acme.certificate(host).is_none() => {
                // Browsers remember a permanent redirect, and the first order may yet fail.
                (!acme.has_failed(host)).then_some(StatusCode::TEMPORARY_REDIRECT)
            }
            _ => Some(StatusCode::PERMANENT_REDIRECT),
        }
    }

    /// What to answer to an HTTP-01 challenge.
    pub fn challenge_answer(&self, path: &str) -> Option<String> {
        self.sources.acme.as_ref()?.http_answer(path.strip_prefix("/.well-known/acme-challenge/")?)
    }
}

/// When the certificate in a file expires.
pub fn expiry_of(pair: &config::CertificatePair) -> Result<SystemTime, config::Problem> {
    Ok(CertificateFile::open(pair)?.current().not_after)
}

fn is_challenge(hello: &ClientHello<'_>) -> bool {
    hello.alpn().is_some_and(|mut protocols| protocols.any(|protocol| protocol == ACME_PROTOCOL))
}

fn server_name(hello: &ClientHello<'_>) -> Option<String> {
    hello.server_name().and_then(normalize_host).map(String::from)
}

impl Sources {
    fn file_for(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        self.files
            .iter()
            .map(CertificateFile::current)
            .find(|certificate| certificate.covers(name))
            .map(|certificate| certificate.key.clone())
    }

    fn acme_for(&self, name: &str) -> Option<&Arc<Acme>> {
        self.acme.as_ref().filter(|_| self.file_for(name).is_none())
    }
}

impl ResolvesServerCert for Sources {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let local = |name| {
            self.local_ca.certificate(name, SystemTime::now()).inspect_err(|error| tracing::error!("{error:#}")).ok()
        };
        // A client that dials an address sends no name.
        let Some(name) = server_name(&hello) else {
            return self.files.first().map(|file| file.current().key.clone()).or_else(|| local("localhost"));
        };
        if is_challenge(&hello) {
            return self.acme.as_ref()?.tls_answer(&name);
        }
        self.file_for(&name)
            .or_else(|| if LocalCa::covers(&name) { local(&name) } else { self.acme.as_ref()?.certificate(&name) })
    }
}

impl std::fmt::Debug for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("certificate sources")
    }
}
