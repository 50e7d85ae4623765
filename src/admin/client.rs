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

use super::messages::{JobChoice, MetricValue, Operation, StatusQuery, Targeted};
use super::{Change, JournalName, JournalQuery, ProjectStatus, Selector};
use crate::config::Name;
use crate::cron::{JobRun, JobStatus};
use crate::engine::Command;
use crate::store::{Socket, StateFolder};
use crate::telemetry::Page;
use crate::version::{Explanation, VersionStatus};

/// A proxy that is suspended still takes connections.
const FIND_LIMIT: Duration = Duration::from_secs(3);

pub struct AdminClient {
    state: StateFolder,
    /// The project that it serves, and that one's folder, if it was chosen only for being the only proxy.
    pub guessed: Option<(Name, PathBuf)>,
}

impl AdminClient {
    /// With no folder given: the only proxy running, or else the one that serves the current folder.
    pub async fn find(state: Option<&Path>) -> anyhow::Result<Self> {
        if let Some(path) = state {
            let state = StateFolder::open(path).with_context(|| not_running(path))?;
            return Ok(Self { state, guessed: None });
        }
        let mut running = Vec::new();
        for state in StateFolder::all_defaults()? {
            let client = Self { state, guessed: None };
            match tokio::time::timeout(FIND_LIMIT, client.status(None)).await {
                Ok(Ok(status)) => running.push((client, Some((status.project, status.folder)))),
                Ok(Err(_)) => {}
                Err(_) => running.push((client, None)),
            }
        }
        ensure!(
            !running.is_empty(),
            "no proxy is running; start one with `idlewake serve`, or name its folder with --state"
        );
        let here = std::env::current_dir()?;
        let nearness = |served: &Option<(Name, PathBuf)>| {
            served.as_ref().filter(|(_, folder)| here.starts_with(folder)).map(|(_, folder)| folder.as_os_str().len())
        };
        running.sort_by_key(|(_, served)| nearness(served));
        match running.pop_if(|(_, served)| nearness(served).is_some()) {
            Some((client, _)) => Ok(client),
            None if matches!(running[..], [(_, Some(_))]) => {
                let (client, guessed) = running.remove(0);
                Ok(Self { guessed, ..client })
            }
            None => {
                let choices = running.iter().map(|(client, served)| {
                    let about = served
                        .as_ref()
                        .map_or("it does not answer; is it suspended?".into(), |(_, folder)| folder.to_string_lossy());
                    format!("\n  --state {}  ({about})", client.state.path().display())
                });
                bail!(
                    "no proxy is known to serve this folder; go to a project's, or choose one:{}",
                    choices.collect::<String>()
                )
            }
        }
    }

    pub async fn status(&self, target: Option<Selector>) -> anyhow::Result<ProjectStatus> {
        self.get("status", &StatusQuery { target, host: None }).await
    }

    pub async fn status_of_host(&self, host: &str) -> anyhow::Result<ProjectStatus> {
        self.get("status", &StatusQuery { target: None, host: Some(host.into()) }).await
    }

    pub async fn explain(&self, target: Selector) -> anyhow::Result<Explanation> {
        self.get("explain", &Targeted { target }).await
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

    /// With the token in it.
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
    pub async fn change(&self, change: &Change) -> anyhow::Result<crate::deploy::Report> {
        self.call(Method::POST, "/changes", serde_json::to_vec(change)?).await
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

fn not_running(state: &Path) -> String {
    format!("no proxy is running with --state {}", state.display())
}
