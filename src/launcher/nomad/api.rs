//! Calls to Nomad's HTTP API.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::environment::NomadAccess;
use crate::outside::{self, OutsideClient};

/// The wait before a failed call is made again.
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(1);
pub(super) const CALL_LIMIT: Duration = Duration::from_secs(10);
/// How long Nomad holds a blocking query when nothing changes.
const BLOCK: Duration = Duration::from_secs(30);
/// An agent takes 100 connections from one address. Log streams have most of them.
const CALLS_AT_ONCE: usize = 16;
const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_REFUSAL_BYTES: usize = 1 << 16;

pub(super) struct NomadApi {
    /// The address has no credentials in it, so it can be shown.
    pub address: Uri,
    client: OutsideClient,
    headers: HeaderMap,
    /// The namespace and the region, as a query.
    scope: String,
    turns: Semaphore,
}

/// Nomad has understood, and said no. Asking again would not help.
#[derive(Debug, thiserror::Error)]
#[error("Nomad answered {0}: {1}")]
pub(super) struct Rejected(pub StatusCode, String);

impl NomadApi {
    pub fn from_environment() -> anyhow::Result<Self> {
        let NomadAccess { address, headers, scope, trust } = NomadAccess::from_environment()?;
        let client = outside::client(trust);
        Ok(Self { address, client, headers, scope, turns: Semaphore::new(CALLS_AT_ONCE) })
    }

    /// Returns at the response's head, with no limit on the wait.
    pub async fn open(&self, method: Method, target: &str, body: Vec<u8>) -> anyhow::Result<Response<Incoming>> {
        let joint = if target.contains('?') { '&' } else { '?' };
        let url = format!("{}/v1/{target}{joint}{}", self.address.to_string().trim_end_matches('/'), self.scope);
        let mut request = Request::builder().method(method).uri(url).body(body.into())?;
        *request.headers_mut() = self.headers.clone();
        let response = self
            .client
            .request(request)
            .await
            .map_err(|error| anyhow!("{}", anyhow::Error::from(error).root_cause()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let text = String::from_utf8_lossy(&outside::read_body(response.into_body(), MAX_REFUSAL_BYTES).await?)
            .trim()
            .to_owned();
        if is_final(status, &text) {
            bail!(Rejected(status, text));
        }
        bail!("Nomad answered {status}: {text}")
    }

    pub async fn read(&self, method: Method, target: &str, body: Option<&Value>) -> anyhow::Result<bytes::Bytes> {
        self.in_turn(async {
            let body = match body {
                Some(body) => serde_json::to_vec(body)?,
                None => Vec::new(),
            };
            let response = self.open(method, target, body).await?;
            outside::read_body(response.into_body(), MAX_ANSWER_BYTES).await
        })
        .await
    }

    /// Runs a call within the limits on how many run at once, and for how long.
    pub async fn in_turn<T>(&self, call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let _turn = self.turns.acquire().await?;
        tokio::time::timeout(CALL_LIMIT, call).await.context("no answer in time")?
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        target: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<T> {
        Ok(serde_json::from_slice(&self.read(method, target, body).await?)?)
    }

    /// A blocking query: the answer comes when there is something newer than `index`, which it then advances.
    pub async fn next<T: DeserializeOwned>(&self, target: &str, index: &mut u64) -> anyhow::Result<T> {
        let target = format!("{target}&index={index}&wait={}s", BLOCK.as_secs());
        let limit = if *index == 0 { CALL_LIMIT } else { BLOCK + CALL_LIMIT };
        let call = async {
            let response = self.open(Method::GET, &target, Vec::new()).await?;
            let newest = response.headers().get("x-nomad-index").and_then(|index| index.to_str().ok()?.parse().ok());
            // With an index of 0, the next query would not block.
            *index = newest.unwrap_or(0).max(1);
            Ok(serde_json::from_slice(&outside::read_body(response.into_body(), MAX_ANSWER_BYTES).await?)?)
        };
        tokio::time::timeout(limit, call).await.context("no answer in time")?
    }
}

/// Whether the same call would be refused again. Nomad answers 500 both for a job that is not valid and for passing
/// trouble of its own, with no code to tell them apart, so there the text has to decide.
fn is_final(status: StatusCode, text: &str) -> bool {
    let is_invalid_job = text.contains("error occurred") || text.contains("nonexistent");
    is_invalid_job || (status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS)
}
