//! HTTPS to an ACME authority, which may tell a client to stay away for a while.

use std::pin::Pin;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::header::{RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient, Problem};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::config::Acme;
use crate::outside::{self, Trust};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const RATE_LIMITED: &str = "urn:ietf:params:acme:error:rateLimited";
/// The wait after a rate limit that comes with no Retry-After.
const USUAL_REFUSAL: Duration = Duration::from_secs(3600);
/// Let's Encrypt's longest limits count over a week.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone)]
pub(super) struct AcmeClient {
    http: outside::OutsideClient,
}

/// A rate limit (RFC 8555, 6.6), or a 503 that says how long it lasts.
#[derive(Debug, thiserror::Error)]
#[error("the authority asks us to wait: {detail}")]
pub(super) struct AskedToWait {
    pub wait: Duration,
    detail: String,
}

impl AskedToWait {
    pub fn cause_of(error: &anyhow::Error) -> Option<&Self> {
        match error.downcast_ref() {
            Some(Error::Other(inner)) => inner.downcast_ref(),
            _ => None,
        }
    }

    fn said_by(response: &Response<Bytes>) -> Option<Self> {
        let status = response.status();
        if status.is_success() {
            return None;
        }
        let wait = retry_after(response.headers());
        let problem = serde_json::from_slice::<Problem>(response.body()).ok();
        let is_limit = status == StatusCode::TOO_MANY_REQUESTS
            || problem.as_ref().is_some_and(|problem| problem.r#type.as_deref() == Some(RATE_LIMITED));
        let is_pause = status == StatusCode::SERVICE_UNAVAILABLE && wait.is_some();
        if !is_limit && !is_pause {
            return None;
        }
        let detail = problem.map_or(status.to_string(), |problem| problem.to_string());
        Some(Self { wait: wait.unwrap_or(USUAL_REFUSAL), detail })
    }
}

impl AcmeClient {
    pub fn new(settings: &Acme) -> anyhow::Result<Self> {
        let Some(file) = &settings.ca_file else {
            return Ok(Self { http: outside::client_for(&settings.directory.parse()?)? });
        };
        let mut roots = RootCertStore::empty();
        let unreadable = || format!("cannot read {}", file.display());
        for certificate in CertificateDer::pem_file_iter(file).with_context(unreadable)? {
            roots.add(certificate.with_context(unreadable)?)?;
        }
        let config = outside::tls_builder()?.with_root_certificates(roots).with_no_client_auth();
        Ok(Self { http: outside::client(Trust { config, server_name: None }) })
    }

    pub async fn get(&self, url: &str) -> anyhow::Result<Response<Bytes>> {
        self.send(Request::get(url).body(Full::default())?).await
    }

    async fn send(&self, mut request: Request<Full<Bytes>>) -> anyhow::Result<Response<Bytes>> {
        ensure!(request.uri().scheme_str() == Some("https"), "the authority named a URL that is not https");
        let agent = HeaderValue::from_static(concat!("idlewake/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(USER_AGENT, agent);
        let exchange = async {
            let (head, body) = self.http.request(request).await?.into_parts();
            Ok(Response::from_parts(head, outside::read_body(body, MAX_ANSWER_BYTES).await?))
        };
        let Ok(result) = tokio::time::timeout(REQUEST_TIMEOUT, exchange).await else { bail!("no answer in time") };
        result
    }
}

/// The library's errors carry no headers, so a refusal's Retry-After is read here.
impl HttpClient for AcmeClient {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let client = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let sent = client.send(Request::from_parts(head, Full::new(body.to_bytes()))).await;
            let response = sent.map_err(|error| Error::Other(error.into()))?;
            if let Some(refusal) = AskedToWait::said_by(&response) {
                return Err(Error::Other(Box::new(refusal)));
            }
            let (mut parts, body) = response.into_parts();
            // The library adds this to the clock unchecked, so a huge one would panic.
            if let Some(wait) = retry_after(&parts.headers) {
                parts.headers.insert(RETRY_AFTER, wait.as_secs().max(1).into());
            }
            Ok(BytesResponse { parts, body: Box::new(body) })
        })
    }
}

pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default(),
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_known_by_its_status_or_its_type() {
        let limit = format!(r#"{{"type": "{RATE_LIMITED}"}}"#);
        let cases = [
            (429, "120", &*limit, Some(120)),
            (403, "", &limit, Some(3600)),
            (429, "18446744073709551615", "<html>", Some(604_800)),
            (503, "Fri, 31 Dec 9999 23:59:59 GMT", "", Some(604_800)),
            (503, "Thu, 01 Jan 1970 00:00:00 GMT", "", Some(0)),
            (503, "", "", None),
            (200, "5", "{}", None),
        ];
        for (status, header, body, seconds) in cases {
            let response = Response::builder().status(status).header(RETRY_AFTER, header);
            let refusal = AskedToWait::said_by(&response.body(body.to_owned().into()).unwrap());
            assert_eq!(refusal.map(|refusal| refusal.wait.as_secs()), seconds, "{status} {header}");
        }
    }
}
