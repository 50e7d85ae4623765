//! The routes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::Json;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use http::StatusCode;
use http::header::CONTENT_TYPE;

use super::messages::{
    Change, JobChoice, JournalName, JournalQuery, MetricValue, Operation, ProjectStatus, StatusQuery, Targeted,
};
use super::{Selector, metrics, network};
use crate::config::{closest, normalize_host};
use crate::cron::{Cron, JobRun, RunError};
use crate::deploy::{Fleet, Report};
use crate::engine::VersionRole;
use crate::proxy::{ListenAddress, ProxyContext, Site, reachable};
use crate::routing::Client;
use crate::telemetry::{Alert, Condition, Entry, History, Page};
use crate::version::{Explanation, Registry, Version, VersionStatus};

/// How long a follower's request is held when nothing is logged.
const FOLLOW_WAIT: Duration = Duration::from_secs(30);

const OPENAPI: &str = include_str!("../../docs/openapi.json");

type Answer<T> = Result<Json<T>, (StatusCode, String)>;

pub struct Admin {
    pub registry: Arc<Registry>,
    pub fleet: Arc<Fleet>,
    pub listeners: Vec<SocketAddr>,
    pub tls_listeners: Vec<SocketAddr>,
    pub cron: Arc<Cron>,
    pub proxy: Arc<ProxyContext>,
    pub site: tokio::sync::watch::Receiver<Site>,
    /// The names by which it may be reached on TCP.
    pub hosts: Vec<String>,
    /// Its address on TCP and the dashboard's URL, once it listens there.
    pub dashboard: parking_lot::Mutex<Option<(SocketAddr, String)>>,
}

impl Admin {
    pub async fn serve(self: Arc<Self>, socket: tokio::net::UnixListener) {
        let _ = axum::serve(socket, self.routes()).await;
    }

    /// Does nothing more if it listens on TCP already.
    pub fn open_to_network(self: &Arc<Self>, address: ListenAddress) -> anyhow::Result<(SocketAddr, String)> {
        let mut dashboard = self.dashboard.lock();
        if let Some(open) = &*dashboard {
            return Ok(open.clone());
        }
        let guard = Arc::new(network::Guard::new(&self.proxy.state_folder, self.hosts.clone())?);
        let bound = network::serve(self, guard.clone(), address.first())?;
        let token = percent_encoding::utf8_percent_encode(&guard.token, percent_encoding::NON_ALPHANUMERIC);
        Ok(dashboard.insert((bound, format!("http://{}/#token={token}", reachable(bound)))).clone())
    }

    pub(super) fn routes(self: &Arc<Self>) -> axum::Router {
        axum::Router::new()
            .route("/openapi.json", get(([(CONTENT_TYPE, "application/json")], OPENAPI)))
            .route("/metrics", get(scrape))
            .route("/history", get(history))
            .route("/dashboard", post(open_dashboard))
            .route("/status", get(status))
            .route("/commands", post(operate))
            .route("/changes", post(change))
            .route("/cron", get(async |State(admin): State<Arc<Admin>>| Json(admin.cron.list())).post(run_job))
            .route("/login", get(async |State(admin): State<Arc<Admin>>| Json(admin.proxy.operator_password.clone())))
            .route("/explain", get(explain))
            .route("/custom-metrics", post(set_metric))
            .route("/logs", get(|admin, query| journal(admin, JournalName::Logs, query)))
            .route("/events", get(|admin, query| journal(admin, JournalName::Events, query)))
            .with_state(self.clone())
    }

    /// The version with the most traffic comes first. There is at least one.
    fn find(&self, selector: &Selector) -> Result<Vec<Arc<Version>>, (StatusCode, String)> {
        let lineup = self.registry.lineup();
        let versions = lineup.versions_of(&selector.service).iter();
        let found: Vec<_> = versions.filter(|version| selector.matches(&version.service.id)).cloned().collect();
        if !found.is_empty() {
            return Ok(found);
        }
        let hint = match closest(
            selector.service.as_str(),
            lineup.router.offers().iter().map(|offer| offer.name().as_str()),
        ) {
            Some(name) if name != selector.service.as_str() => format!("did you mean `{name}`?"),
            _ => "`idlewake status` lists what there is".into(),
        };
        Err((StatusCode::NOT_FOUND, format!("there is no `{selector}`; {hint}")))
    }

    /// For a command, a service stands for its versions that have traffic.
    fn find_active(&self, selector: &Selector) -> Result<Vec<Arc<Version>>, (StatusCode, String)> {
        let found = self.find(selector)?.into_iter().enumerate();
        Ok(found
            .filter(|(rank, version)| *rank == 0 || version.commands.role() == VersionRole::Traffic)
            .map(|(_, version)| version)
            .collect())
    }
}

/// In a task, so that a client that leaves does not stop it half way.
async fn see_through<T: Send + 'static>(work: impl Future<Output = anyhow::Result<T>> + Send + 'static) -> Answer<T> {
    let result = tokio::spawn(work).await.map_err(anyhow::Error::from).flatten();
    result.map(Json).map_err(|error| (StatusCode::CONFLICT, format!("{error:#}")))
}

async fn status(
    State(admin): State<Arc<Admin>>,
    Query(StatusQuery { target, host }): Query<StatusQuery>,
) -> Answer<ProjectStatus> {
    let lineup = admin.registry.lineup();
    let versions = match (&target, host) {
        (Some(target), _) => admin.find(target)?,
        (None, Some(host)) => {
            let found = normalize_host(&host).and_then(|host| lineup.router.resolve(&host, Client::Local));
            let found = found.ok_or((StatusCode::NOT_FOUND, "no service has this host name".into()))?;
            vec![lineup.versions[found.service][found.version.unwrap_or(0)].clone()]
        }
        (None, None) => lineup.all().cloned().collect(),
    };
    // One about a certificate or a cluster may be about any service.
    let is_about_another = |alert: &Alert| {
        !matches!(alert.condition, Condition::Certificate | Condition::ScalingStuck)
            && target.is_some()
            && versions.iter().all(|version| version.service.id.to_string() != alert.subject)
    };
    let mut alerts = admin.registry.project.telemetry.alerts.active();
    alerts.retain(|alert| !is_about_another(alert));
    Ok(Json(ProjectStatus {
        project: lineup.project.name.clone(),
        folder: lineup.project.folder.clone(),
        pid: std::process::id(),
        listeners: admin.listeners.clone(),
        tls_listeners: admin.tls_listeners.clone(),
        versions: versions.iter().map(|version| VersionStatus::of(version, &lineup)).collect(),
        alerts,
    }))
}

async fn operate(
    State(admin): State<Arc<Admin>>,
    Json(Operation { target, command }): Json<Operation>,
) -> Answer<VersionStatus> {
    let versions = admin.find_active(&target)?;
    see_through(async move {
        for version in &versions {
            admin
                .fleet
                .operate(version, command)
                .await
                .with_context(|| format!("{} cannot {command}", version.service.id))?;
        }
        Ok(VersionStatus::of(&versions[0], &admin.registry.lineup()))
    })
    .await
}

async fn change(State(admin): State<Arc<Admin>>, Json(change): Json<Change>) -> Answer<Report> {
    let fleet = admin.fleet.clone();
    see_through(async move {
        match change {
            Change::Deploy(deployment) => fleet.deploy(deployment).await,
            Change::Traffic(change) => fleet.split(change).await,
            Change::Rollback { service, force } => fleet.roll_back(service, force).await,
            Change::Delete { id, force } => fleet.delete(id, force).await,
            Change::Reload => fleet.reload().await,
        }
    })
    .await
}

async fn journal(
    State(admin): State<Arc<Admin>>,
    name: JournalName,
    Query(query): Query<JournalQuery>,
) -> Answer<Page> {
    // The lines of a version that failed its deploy, or was deleted, can still be read.
    query.target.as_ref().map(|target| admin.find(&Selector { version: None, ..target.clone() })).transpose()?;
    let journal = match name {
        JournalName::Logs => &admin.registry.project.telemetry.log.entries,
        JournalName::Events => &admin.registry.project.telemetry.log.events,
    };
    if let Some(from) = query.from {
        let _ = tokio::time::timeout(FOLLOW_WAIT, journal.wait_for(from)).await;
    }
    let wanted = |entry: &Entry| {
        query.target.as_ref().is_none_or(|target| target.matches(&entry.version))
            && query.instance.is_none_or(|instance| entry.instance == Some(instance))
    };
    Ok(Json(journal.read(query.from.unwrap_or(0), query.limit.unwrap_or(usize::MAX), wanted)))
}

async fn explain(State(admin): State<Arc<Admin>>, Query(Targeted { target }): Query<Targeted>) -> Answer<Explanation> {
    Ok(Json(Explanation::of(&admin.find(&target)?[0])))
}

async fn history(State(admin): State<Arc<Admin>>, Query(Targeted { target }): Query<Targeted>) -> Answer<History> {
    Ok(Json(admin.find(&target)?[0].context.history()))
}

async fn scrape(State(admin): State<Arc<Admin>>) -> impl axum::response::IntoResponse {
    let certificates = admin.site.borrow().certificate_expiries();
    let text = metrics::render(&admin.registry, &certificates, admin.proxy.spool_space.held());
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

async fn open_dashboard(State(admin): State<Arc<Admin>>) -> Answer<String> {
    see_through(async move { Ok(admin.open_to_network(ListenAddress::Loopback(0))?.1) }).await
}

async fn set_metric(
    State(admin): State<Arc<Admin>>,
    Json(MetricValue { target, name, value }): Json<MetricValue>,
) -> Answer<()> {
    let is_known = admin
        .find(&target)?
        .iter()
        .filter(|version| version.pool.update(|engine, now| engine.set_metric(now, &name, value)))
        .count()
        > 0;
    is_known.then_some(Json(())).ok_or_else(|| {
        (StatusCode::NOT_FOUND, format!("{target} has no metric `{name}`; declare it under automatic_scaling.metrics"))
    })
}

async fn run_job(State(admin): State<Arc<Admin>>, Json(JobChoice { job }): Json<JobChoice>) -> Answer<JobRun> {
    admin.cron.run_now(&job).await.map(Json).map_err(|error| {
        let status = if matches!(error, RunError::Unknown) { StatusCode::NOT_FOUND } else { StatusCode::CONFLICT };
        (status, format!("cannot run `{job}`: {error}"))
    })
}
