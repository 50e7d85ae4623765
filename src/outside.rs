//! HTTP to services that are not the proxy's apps: a metric's source, a webhook, a cluster.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Method, Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

pub type OutsideClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// How a client checks a server's certificate.
pub struct Trust {
    pub config: ClientConfig,
    /// What the server's certificate must say, if not the URL's host.
    pub server_name: Option<ServerName<'static>>,
}

pub fn tls_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
}

/// A client that trusts the system's roots. They are not loaded for a plain URL, since a slim machine has none.
pub fn client_for(url: &http::Uri) -> anyhow::Result<OutsideClient> {
    let builder = match url.scheme_str() {
        Some("https") => tls_builder()?.try_with_platform_verifier()?,
        _ => tls_builder()?.with_root_certificates(RootCertStore::empty()),
    };
    Ok(client(Trust { config: builder.with_no_client_auth(), server_name: None }))
}

pub fn client(Trust { config, server_name }: Trust) -> OutsideClient {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(config).https_or_http();
    if let Some(name) = server_name {
        builder = builder.with_server_name_resolver(hyper_rustls::FixedServerNameResolver::new(name));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connector = builder.enable_http1().wrap_connector(tcp);
    Client::builder(TokioExecutor::new()).build(connector)
}

pub async fn read_body(body: Incoming, most_bytes: usize) -> anyhow::Result<Bytes> {
    Ok(Limited::new(body, most_bytes).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes())
}

/// A request that sends the URL's credentials, if it has any, as Basic authentication.
pub fn request(method: Method, url: &Uri, body: Bytes) -> anyhow::Result<Request<Full<Bytes>>> {
    let (url, authorization) = split_credentials(url)?;
    let mut request = Request::builder().method(method).uri(url);
    if let Some(authorization) = authorization {
        request = request.header(AUTHORIZATION, authorization);
    }
    Ok(request.body(body.into())?)
}

/// Returns the URL without its credentials, and the `Authorization` value that stands for them.
pub fn split_credentials(url: &Uri) -> anyhow::Result<(Uri, Option<HeaderValue>)> {
    let Some((credentials, host)) = url.authority().and_then(|authority| authority.as_str().rsplit_once('@')) else {
        return Ok((url.clone(), None));
    };
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let login: Vec<u8> = percent_encoding::percent_decode_str(&format!("{user}:{password}")).collect();
    let mut parts = url.clone().into_parts();
    parts.authority = Some(host.parse()?);
    Ok((Uri::from_parts(parts)?, Some(basic_authorization(&login)?)))
}

/// `login` is a user, a colon and a password.
pub fn basic_authorization(login: &[u8]) -> anyhow::Result<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login)))?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_move_from_the_url_to_a_header() {
        for (url, bare, login) in [
            ("http://a:b@host:1/%2F?q=a@b", "http://host:1/%2F?q=a@b", Some(&b"a:b"[..])),
            ("https://me%40x:p%3A%2F%FF+@[::1]/", "https://[::1]/", Some(b"me@x:p:/\xff+")),
            ("http://token@host/", "http://host/", Some(b"token:")),
            ("http://:a@b@host/", "http://host/", Some(b":a@b")),
            ("http://host/a@b", "http://host/a@b", None),
        ] {
            let request = request(Method::GET, &url.parse().unwrap(), Bytes::new()).unwrap();
            let sent = request.headers().get(AUTHORIZATION).map(|value| &value.as_bytes()["Basic ".len()..]);
            assert_eq!(request.uri(), bare);
            assert_eq!(sent.map(|text| BASE64_STANDARD.decode(text).unwrap()).as_deref(), login, "{url}");
        }
    }
}
