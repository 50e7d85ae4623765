//! The routes, and what they take and return.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::Selector;
use crate::config::{Name, Project, closest, normalize_host};
use crate::cron::{Cron, Run, RunError};
use crate::driver::{Explanation, Pool, VersionStatus};
use crate::engine::Command;
use crate::routing::{Client, Router};
use crate::telemetry::{Entry, Page, Telemetry};

/// How long a follower's request is held when nothing is logged.
const FOLLOW_WAIT: Duration = Duration::from_secs(30);

type Answer<T> = Result<Json<T>, (StatusCode, String)>;

pub struct Admin {
    pub project: Project,
    pub listeners: Vec<SocketAddr>,
    pub tls_listeners: Vec<SocketAddr>,
    pub pools: Vec<Arc<Pool>>,
    pub telemetry: Arc<Telemetry>,
    pub cron: Arc<Cron>,
    /// Opens the paths that have a `login`, until the proxy exits.
    pub operator_password: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProjectStatus {
    pub project: Name,
    pub folder: PathBuf,
    pub pid: u32,
    pub listeners: Vec<SocketAddr>,
    pub tls_listeners: Vec<SocketAddr>,
    pub versions: Vec<VersionStatus>,
}

#[derive(Clone, Copy, Debug, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JournalName {
    Logs,
    Events,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JournalQuery {
    pub target: Option<Selector>,
    /// The `next` of an earlier page. With it, the answer waits for news.
    pub from: Option<u64>,
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StatusQuery {
    pub target: Option<Selector>,
    /// Chooses the version that a local request with this host would reach.
    pub host: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Operation {
    pub target: Selector,
    #[serde(flatten)]
    pub command: Command,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Targeted {
    pub target: Selector,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MetricValue {
    pub target: Selector,
    pub name: String,
    pub value: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct JobChoice {
    /// Its number, or its url.
    pub job: String,
}

impl Admin {
    pub async fn serve(self, socket: tokio::net::UnixListener) {
        let routes = axum::Router::new()
            .route("/status", get(status))
            .route("/commands", post(operate))
            .route("/cron", get(async |State(admin): State<Arc<Admin>>| Json(admin.cron.list())).post(run_job))
            .route("/login", get(async |State(admin): State<Arc<Admin>>| Json(admin.operator_password.clone())))
            .route("/explain", get(explain))
            .route("/custom-metrics", post(set_metric))
            .route("/{journal}", get(journal));
        let _ = axum::serve(socket, routes.with_state(Arc::new(self))).await;
    }

    fn find(&self, selector: &Selector) -> Result<&Arc<Pool>, (StatusCode, String)> {
        self.pools.iter().find(|pool| selector.matches(&pool.service.id)).ok_or_else(|| {
            let names = self.pools.iter().map(|pool| pool.service.id.service.as_str());
            let hint = match closest(selector.service.as_str(), names) {
                Some(name) if name != selector.service.as_str() => format!("did you mean `{name}`?"),
                _ => "`idlewake status` lists what there is".into(),
            };
            (StatusCode::NOT_FOUND, format!("there is no `{selector}`; {hint}"))
        })
    }
}

async fn status(
    State(admin): State<Arc<Admin>>,
    Query(StatusQuery { target, host }): Query<StatusQuery>,
) -> Answer<ProjectStatus> {
    let pools = match (&target, host) {
        (Some(target), _) => std::slice::from_ref(admin.find(target)?),
        (None, Some(host)) => {
            let found =
                normalize_host(&host).and_then(|host| Router::new(&admin.project).resolve(&host, Client::Local));
            std::slice::from_ref(
                &admin.pools[found.ok_or((StatusCode::NOT_FOUND, "no service has this host name".into()))?.service],
            )
        }
        (None, None) => &admin.pools,
    };
    Ok(Json(ProjectStatus {
        project: admin.project.name.clone(),
        folder: admin.project.folder.clone(),
        pid: std::process::id(),
        listeners: admin.listeners.clone(),
        tls_listeners: admin.tls_listeners.clone(),
        versions: pools.iter().map(|pool| pool.status()).collect(),
    }))
}

async fn operate(
    State(admin): State<Arc<Admin>>,
    Json(Operation { target, command }): Json<Operation>,
) -> Answer<VersionStatus> {
    let pool = admin.find(&target)?;
    pool.operate(command)
        .await
        .map_err(|error| (StatusCode::CONFLICT, format!("{} cannot {command}: {error}", pool.service.id)))?;
    Ok(Json(pool.status()))
}

async fn journal(
    State(admin): State<Arc<Admin>>,
    Path(name): Path<JournalName>,
    Query(query): Query<JournalQuery>,
) -> Answer<Page> {
    query.target.as_ref().map(|target| admin.find(target)).transpose()?;
    let journal = match name {
        JournalName::Logs => &admin.telemetry.logs,
        JournalName::Events => &admin.telemetry.events,
    };
    if let Some(from) = query.from {
        let _ = tokio::time::timeout(FOLLOW_WAIT, journal.wait_for(from)).await;
    }
    let wanted = |entry: &Entry| query.target.as_ref().is_none_or(|target| target.matches(&entry.version));
    Ok(Json(journal.read(query.from.unwrap_or(0), query.limit.unwrap_or(usize::MAX), wanted)))
}

async fn explain(State(admin): State<Arc<Admin>>, Query(Targeted { target }): Query<Targeted>) -> Answer<Explanation> {
    Ok(Json(admin.find(&target)?.explain()))
}

async fn set_metric(
    State(admin): State<Arc<Admin>>,
    Json(MetricValue { target, name, value }): Json<MetricValue>,
) -> Answer<()> {
    let is_known = admin.find(&target)?.set_metric(&name, value);
    is_known.then_some(Json(())).ok_or_else(|| {
        (StatusCode::NOT_FOUND, format!("{target} has no metric `{name}`; declare it under automatic_scaling.metrics"))
    })
}

async fn run_job(State(admin): State<Arc<Admin>>, Json(JobChoice { job }): Json<JobChoice>) -> Answer<Run> {
    admin.cron.run_now(&job).await.map(Json).map_err(|error| {
        let status = if matches!(error, RunError::Unknown) { StatusCode::NOT_FOUND } else { StatusCode::CONFLICT };
        (status, format!("cannot run `{job}`: {error}"))
    })
}
