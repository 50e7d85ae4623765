//! The commands' end of the admin API.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::messages::{JobChoice, MetricValue, Operation, StatusQuery, TargetQuery};
use super::{Change, JournalName, JournalQuery, ProjectStatus, Selector};
use crate::config::Name;
use crate::cron::{JobRun, JobStatus};
use crate::engine::Command;
use crate::store::{Socket, StateFolder};
use crate::telemetry::Page;
use crate::version::{Explanation, VersionStatus};

/// How long to wait for a status, since a proxy that is suspended still takes connections.
const FIND_LIMIT: Duration = Duration::from_secs(3);

pub struct AdminClient {
    state: StateFolder,
    /// The project that it serves, and that one's folder, if it was chosen only for being the only proxy.
    pub guessed: Option<(Name, PathBuf)>,
}

impl AdminClient {
    /// With no `state` folder, this finds the proxy that serves the current folder, or else the only one running.
    pub async fn find(state: Option<&Path>) -> anyhow::Result<Self> {
        if let Some(path) = state {
            let state = StateFolder::open(path).with_context(|| not_running(path))?;
            return Ok(Self { state, guessed: None });
        }
        let mut running = running_proxies().await?;
        ensure!(
            !running.is_empty(),
            "no proxy is running; start one with `idlewake serve`, or name its folder with --state"
        );
        let here = std::env::current_dir()?;
        running.sort_by_key(|proxy| proxy.nearness(&here));
        if let Some(nearest) = running.pop_if(|proxy| proxy.nearness(&here).is_some()) {
            return Ok(nearest.client);
        }
        if running.len() == 1
            && let Some(status) = running[0].status.take()
        {
            return Ok(Self { state: running.remove(0).client.state, guessed: Some((status.project, status.folder)) });
        }
        let choices: String = running.iter().map(FoundProxy::as_choice).collect();
        bail!("no proxy is known to serve this folder; go to a project's, or choose one:{choices}")
    }

    pub async fn status(&self, target: Option<Selector>) -> anyhow::Result<ProjectStatus> {
        self.get("status", &StatusQuery { target, host: None }).await
    }

    pub async fn status_of_host(&self, host: &str) -> anyhow::Result<ProjectStatus> {
        self.get("status", &StatusQuery { target: None, host: Some(host.into()) }).await
    }

    pub async fn explain(&self, target: Selector) -> anyhow::Result<Explanation> {
        self.get("explain", &TargetQuery { target }).await
    }

    pub async fn set_metric(&self, metric: &MetricValue) -> anyhow::Result<()> {
        self.call(Method::POST, "/custom-metrics", serde_json::to_vec(metric)?).await
    }

    pub async fn cron_jobs(&self) -> anyhow::Result<Vec<JobStatus>> {
        self.get("cron", &()).await
    }

    pub async fn run_cron_job(&self, job: &str) -> anyhow::Result<JobRun> {
        self.call(Method::POST, "/cron", serde_json::to_vec(&JobChoice { job: job.into() })?).await
    }

    pub async fn metrics(&self) -> anyhow::Result<Bytes> {
        self.exchange(Method::GET, "/metrics", Vec::new()).await
    }

    /// The URL has the admin token in it.
    pub async fn dashboard_url(&self) -> anyhow::Result<String> {
        self.call(Method::POST, "/dashboard", Vec::new()).await
    }

    pub fn state_folder(&self) -> &Path {
        self.state.path()
    }

    pub async fn operator_password(&self) -> anyhow::Result<String> {
        self.get("login", &()).await
    }

    pub async fn journal(&self, name: JournalName, query: &JournalQuery) -> anyhow::Result<Page> {
        self.get(&name.to_string(), query).await
    }

    /// Returns when the command has taken full effect.
    pub async fn operate(&self, target: Selector, command: Command) -> anyhow::Result<VersionStatus> {
        self.call(Method::POST, "/commands", serde_json::to_vec(&Operation { target, command })?).await
    }

    /// Returns when the change is in force, or has failed.
    pub async fn change(&self, change: &Change) -> anyhow::Result<Vec<String>> {
        self.call(Method::POST, "/changes", serde_json::to_vec(change)?).await
    }

    pub async fn connect_for_exec(&self) -> anyhow::Result<tokio::net::UnixStream> {
        if let Ok(socket) = tokio::net::UnixStream::connect(self.state.socket(Socket::Exec)).await {
            return Ok(socket);
        }
        self.status(None).await?;
        bail!("this proxy takes no `exec`, which needs an `idlewake serve` of this release")
    }

    async fn get<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> anyhow::Result<T> {
        self.call(Method::GET, &format!("/{path}?{}", serde_urlencoded::to_string(query)?), Vec::new()).await
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, target: &str, body: Vec<u8>) -> anyhow::Result<T> {
        Ok(serde_json::from_slice(&self.exchange(method, target, body).await?)?)
    }

    async fn exchange(&self, method: Method, target: &str, body: Vec<u8>) -> anyhow::Result<Bytes> {
        let socket = tokio::net::UnixStream::connect(self.state.socket(Socket::Admin))
            .await
            .with_context(|| not_running(self.state.path()))?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let request = Request::builder()
            .method(method)
            .uri(target)
            .header("host", "localhost")
            .header("content-type", "application/json");
        let response =
            sender.send_request(request.body(Full::new(Bytes::from(body)))?).await.context("the proxy went away")?;
        let succeeded = response.status().is_success();
        let body = response.collect().await?.to_bytes();
        ensure!(succeeded, "{}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}

/// A proxy that runs in one of this user's default state folders.
struct FoundProxy {
    client: AdminClient,
    /// This is `None` if the proxy did not answer in time.
    status: Option<ProjectStatus>,
}

impl FoundProxy {
    /// Returns `None` unless the proxy's project holds `folder`. An inner project is nearer than an outer one.
    fn nearness(&self, folder: &Path) -> Option<usize> {
        let served = &self.status.as_ref()?.folder;
        if folder.starts_with(served) { Some(served.as_os_str().len()) } else { None }
    }

    fn as_choice(&self) -> String {
        let about = match &self.status {
            Some(status) => status.folder.to_string_lossy(),
            None => "it does not answer; is it suspended?".into(),
        };
        format!("\n  --state {}  ({about})", self.client.state.path().display())
    }
}

async fn running_proxies() -> anyhow::Result<Vec<FoundProxy>> {
    let mut running = Vec::new();
    for state in StateFolder::all_defaults()? {
        let client = AdminClient { state, guessed: None };
        match tokio::time::timeout(FIND_LIMIT, client.status(None)).await {
            Ok(Ok(status)) => running.push(FoundProxy { client, status: Some(status) }),
            // No proxy runs in this folder.
            Ok(Err(_)) => {}
            Err(_) => running.push(FoundProxy { client, status: None }),
        }
    }
    Ok(running)
}

fn not_running(state: &Path) -> String {
    format!("no proxy is running with --state {}", state.display())
}
