//! Nomad's HTTP API, and the parts of its answers that we read.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper_rustls::ConfigBuilderExt;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::outside::{self, Client, Trust};

pub(super) const CALL_LIMIT: Duration = Duration::from_secs(10);
/// How long Nomad holds a blocking query when nothing changes.
const BLOCK: Duration = Duration::from_secs(30);
/// An agent takes 100 connections from one address. Log streams have most of them.
const CALLS_AT_ONCE: usize = 16;
const MAX_ANSWER_BYTES: usize = 64 << 20;

pub(super) struct Api {
    /// Without credentials, as it is shown.
    pub address: Uri,
    client: Client,
    headers: HeaderMap,
    /// The namespace and the region, as a query.
    scope: String,
    turns: Semaphore,
}

/// Nomad has understood, and said no. Asking again would not help.
#[derive(Debug, thiserror::Error)]
#[error("Nomad answered {0}: {1}")]
pub(super) struct Rejected(pub StatusCode, String);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Api {
    /// From the variables that Nomad's own command line reads.
    pub fn from_environment() -> anyhow::Result<Self> {
        let address = variable("NOMAD_ADDR").unwrap_or("http://127.0.0.1:4646".into()).parse::<Uri>().ok();
        let address = address
            .filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
            .context("NOMAD_ADDR must be a URL such as http://10.0.0.1:4646")?;
        let (address, authorization) = outside::split_credentials(&address)?;
        let mut headers = HeaderMap::new();
        if let Some(authorization) = authorization {
            headers.insert("authorization", authorization);
        }
        if let Some(token) = variable("NOMAD_TOKEN") {
            headers.insert("x-nomad-token", token.trim().try_into().context("NOMAD_TOKEN is not a token")?);
        }
        if let Some(login) = variable("NOMAD_HTTP_AUTH") {
            headers.insert("authorization", outside::basic_authorization(login.as_bytes())?);
        }
        let scope = serde_urlencoded::to_string([
            ("namespace", variable("NOMAD_NAMESPACE")),
            ("region", variable("NOMAD_REGION")),
        ])?;
        let client = outside::client(trust(address.scheme_str() == Some("https"))?);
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
            .map_err(|error| anyhow::anyhow!("{}", anyhow::Error::from(error).root_cause()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let text = String::from_utf8_lossy(&outside::read_body(response.into_body(), 1 << 16).await?).trim().to_owned();
        // A job that is not valid gets a 500 too.
        if (status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS)
            || text.contains("error occurred")
            || text.contains("nonexistent")
        {
            bail!(Rejected(status, text));
        }
        bail!("Nomad answered {status}: {text}")
    }

    pub async fn read(&self, method: Method, target: &str, body: Option<&Value>) -> anyhow::Result<bytes::Bytes> {
        self.in_turn(async {
            let response =
                self.open(method, target, body.map(serde_json::to_vec).transpose()?.unwrap_or_default()).await?;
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
        let (target, limit) = (
            format!("{target}&index={index}&wait={}s", BLOCK.as_secs()),
            if *index == 0 { CALL_LIMIT } else { BLOCK + CALL_LIMIT },
        );
        let call = async {
            let response = self.open(Method::GET, &target, Vec::new()).await?;
            *index = response
                .headers()
                .get("x-nomad-index")
                .and_then(|index| index.to_str().ok()?.parse().ok())
                .unwrap_or(0)
                .max(1);
            Ok(serde_json::from_slice(&outside::read_body(response.into_body(), MAX_ANSWER_BYTES).await?)?)
        };
        tokio::time::timeout(limit, call).await.context("no answer in time")?
    }
}

fn trust(is_tls: bool) -> anyhow::Result<Trust> {
    ensure!(
        variable("NOMAD_SKIP_VERIFY").is_none_or(|value| matches!(&*value.to_lowercase(), "0" | "f" | "false")),
        "NOMAD_SKIP_VERIFY is not supported; set NOMAD_CACERT, and NOMAD_TLS_SERVER_NAME if need be"
    );
    let certificates = |file: &std::path::Path| {
        CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .with_context(|| format!("cannot read {}", file.display()))
    };
    let folder = variable("NOMAD_CAPATH").map(std::fs::read_dir).transpose().context("cannot read NOMAD_CAPATH")?;
    let mut roots = RootCertStore::empty();
    for file in
        folder.into_iter().flatten().flatten().map(|entry| entry.path()).chain(variable("NOMAD_CACERT").map(Into::into))
    {
        roots.add_parsable_certificates(certificates(&file)?);
    }
    let builder = outside::tls_builder()?;
    let builder = if is_tls && roots.is_empty() {
        builder.try_with_platform_verifier()?
    } else {
        builder.with_root_certificates(roots)
    };
    let config = match (variable("NOMAD_CLIENT_CERT"), variable("NOMAD_CLIENT_KEY")) {
        (Some(chain), Some(key)) => builder.with_client_auth_cert(
            certificates(chain.as_ref())?,
            PrivateKeyDer::from_pem_file(key).context("cannot read NOMAD_CLIENT_KEY")?,
        )?,
        (None, None) => builder.with_no_client_auth(),
        _ => bail!("set both NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY, or neither"),
    };
    Ok(Trust { config, server_name: variable("NOMAD_TLS_SERVER_NAME").map(TryInto::try_into).transpose()? })
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Job {
    #[serde(rename = "ID")]
    pub id: String,
    pub meta: Option<HashMap<String, String>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "JobID")]
    pub job: String,
    #[serde(rename = "NodeID")]
    pub node: String,
    pub node_name: String,
    pub create_index: u64,
    pub client_status: ClientStatus,
    pub desired_status: String,
    /// Deeply nested, and each level may be null.
    #[serde(default)]
    allocated_resources: Value,
    task_states: Option<BTreeMap<String, TaskState>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ClientStatus {
    Pending,
    Running,
    Complete,
    Failed,
    /// Or `unknown`: its node is not heard from.
    #[serde(other)]
    Lost,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskState {
    events: Option<Vec<Event>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Event {
    pub r#type: String,
    pub display_message: String,
    pub exit_code: i32,
    pub signal: i32,
}

impl Allocation {
    pub fn address(&self) -> Option<SocketAddr> {
        let port = self.allocated_resources.pointer("/Shared/Ports/0")?;
        Some((port["HostIP"].as_str()?.parse::<IpAddr>().ok()?, port["Value"].as_u64()?.try_into().ok()?).into())
    }

    /// Whether it may use more memory than it has reserved.
    pub fn is_oversubscribed(&self, task: &str) -> bool {
        self.allocated_resources["Tasks"][task]["Memory"]["MemoryMaxMB"].as_u64().is_some_and(|most| most > 0)
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.task_states.iter().flat_map(BTreeMap::values).flat_map(|task| task.events.iter().flatten())
    }

    pub fn is_live(&self) -> bool {
        matches!(self.client_status, ClientStatus::Pending | ClientStatus::Running)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Evaluation {
    pub status: String,
    #[serde(rename = "FailedTGAllocs")]
    pub failures: Option<BTreeMap<String, Shortfall>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Shortfall {
    dimension_exhausted: Option<BTreeMap<String, u32>>,
    constraint_filtered: Option<BTreeMap<String, u32>>,
}

impl Shortfall {
    pub fn lacks_driver(&self) -> bool {
        self.constraint_filtered.as_ref().is_some_and(|constraints| constraints.contains_key("missing drivers"))
    }
}

impl std::fmt::Display for Shortfall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let exhausted =
            self.dimension_exhausted.iter().flatten().map(|(what, nodes)| format!("{what} is used up on {nodes}"));
        let unfit = self.constraint_filtered.iter().flatten().map(|(why, nodes)| format!("`{why}` rules out {nodes}"));
        match exhausted.chain(unfit).collect::<Vec<_>>().join(", ") {
            causes if causes.is_empty() => write!(f, "no node of its datacenters and pool is ready"),
            causes => write!(f, "of Nomad's nodes, {causes}"),
        }
    }
}
