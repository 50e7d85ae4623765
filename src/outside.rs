//! HTTP to services that are not our apps: a metric's source, a webhook, a cluster.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

pub type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub struct Trust {
    pub config: ClientConfig,
    /// What the server's certificate must say, if not the URL's host.
    pub server_name: Option<ServerName<'static>>,
}

pub fn tls_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
}

/// It trusts the system's roots. A plain URL needs none, and a slim machine has none.
pub fn client_for(url: &http::Uri) -> anyhow::Result<Client> {
    let builder = match url.scheme_str() {
        Some("https") => tls_builder()?.try_with_platform_verifier()?,
        _ => tls_builder()?.with_root_certificates(RootCertStore::empty()),
    };
    Ok(client(Trust { config: builder.with_no_client_auth(), server_name: None }))
}

pub fn client(Trust { config, server_name }: Trust) -> Client {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(config).https_or_http();
    if let Some(name) = server_name {
        builder = builder.with_server_name_resolver(hyper_rustls::FixedServerNameResolver::new(name));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(builder.enable_http1().wrap_connector(tcp))
}

pub async fn read_body(body: Incoming, most_bytes: usize) -> anyhow::Result<Bytes> {
    Ok(Limited::new(body, most_bytes).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes())
}
