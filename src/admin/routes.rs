//! The routes, and what each does.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::CONTENT_TYPE;

use super::error::AdminError;
use super::messages::{
    Change, JobChoice, JournalName, JournalQuery, MetricValue, Operation, ProjectStatus, StatusQuery, TargetQuery,
};
use super::metrics;
use super::network::Dashboard;
use super::selector::Selector;
use super::state::Admin;
use crate::config::ListenAddress;
use crate::cron::{JobRun, JobStatus};
use crate::deploy::{self, ChangeError};
use crate::telemetry::{Alert, Condition, Entry, History, Page};
use crate::version::{Explanation, Version, VersionStatus};

/// How long a follower's request is held when nothing is logged.
const FOLLOW_WAIT: Duration = Duration::from_secs(30);

const OPENAPI: &str = include_str!("../../docs/openapi.json");

type AdminState = State<Arc<Admin>>;
type JsonResult<T> = Result<Json<T>, AdminError>;

pub async fn serve(admin: Arc<Admin>, socket: tokio::net::UnixListener) {
    let _ = axum::serve(socket, routes(admin)).await;
}

/// If the API listens on TCP already, it stays where it is.
pub fn open_to_network(admin: &Arc<Admin>, address: ListenAddress) -> anyhow::Result<Dashboard> {
    admin.network.open(address.first(), &admin.proxy.state_folder, routes(admin.clone()))
}

fn routes(admin: Arc<Admin>) -> Router {
    Router::new()
        .route("/openapi.json", get(([(CONTENT_TYPE, "application/json")], OPENAPI)))
        .route("/metrics", get(scrape))
        .route("/history", get(history))
        .route("/dashboard", post(open_dashboard))
        .route("/status", get(status))
        .route("/commands", post(operate))
        .route("/changes", post(change))
        .route("/cron", get(list_jobs).post(run_job))
        .route("/login", get(operator_password))
        .route("/explain", get(explain))
        .route("/custom-metrics", post(set_metric))
        .route("/logs", get(|admin, query| journal(admin, JournalName::Logs, query)))
        .route("/events", get(|admin, query| journal(admin, JournalName::Events, query)))
        .with_state(admin)
}

/// Runs the work in a task of its own, so that a client that leaves does not stop it half way.
async fn run_to_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, ChangeError>> + Send + 'static,
) -> JsonResult<T> {
    match tokio::spawn(work).await {
        Ok(outcome) => Ok(Json(outcome?)),
        Err(error) => Err(AdminError::Internal(error.into())),
    }
}

async fn status(State(admin): AdminState, Query(query): Query<StatusQuery>) -> JsonResult<ProjectStatus> {
    let lineup = admin.registry.lineup();
    let versions = match (&query.target, &query.host) {
        (Some(target), _) => admin.find(target)?,
        (None, Some(host)) => vec![admin.find_by_host(host)?],
        (None, None) => lineup.all().cloned().collect(),
    };
    let mut alerts = admin.registry.project.telemetry.alerts.active();
    if query.target.is_some() {
        alerts.retain(|alert| may_concern(alert, &versions));
    }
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

/// An alert about a certificate or a cluster may concern any service.
fn may_concern(alert: &Alert, versions: &[Arc<Version>]) -> bool {
    matches!(alert.condition, Condition::Certificate | Condition::ScalingStuck)
        || versions.iter().any(|version| version.service.id.to_string() == alert.subject)
}

async fn operate(State(admin): AdminState, Json(operation): Json<Operation>) -> JsonResult<VersionStatus> {
    let Operation { target, command } = operation;
    let versions = admin.find_for_command(&target)?;
    run_to_end(async move {
        for version in &versions {
            let outcome = deploy::operate(&admin.deploys, version, command).await;
            outcome.map_err(|error| error.within(format!("{} cannot {command}", version.service.id)))?;
        }
        Ok(VersionStatus::of(&versions[0], &admin.registry.lineup()))
    })
    .await
}

async fn change(State(admin): AdminState, Json(change): Json<Change>) -> JsonResult<Vec<String>> {
    run_to_end(async move {
        let context = &admin.deploys;
        match change {
            Change::Deploy(deployment) => deploy::deploy(context, deployment).await,
            Change::Traffic(change) => deploy::split_traffic(context, change).await,
            Change::Rollback { service, force } => deploy::roll_back(context, &service, force).await,
            Change::Delete { id, force } => deploy::delete(context, &id, force).await,
            Change::Reload => deploy::reload(context).await,
            Change::Restart { target } => deploy::restart(context, &target.service, target.version.as_ref()).await,
        }
    })
    .await
}

async fn journal(State(admin): AdminState, name: JournalName, Query(query): Query<JournalQuery>) -> JsonResult<Page> {
    if let Some(target) = &query.target {
        // Only the service must exist, so that the lines of a failed or deleted version can still be read.
        admin.find(&Selector { service: target.service.clone(), version: None })?;
    }
    let log = &admin.registry.project.telemetry.log;
    let journal = match name {
        JournalName::Logs => &log.entries,
        JournalName::Events => &log.events,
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

async fn explain(State(admin): AdminState, Query(query): Query<TargetQuery>) -> JsonResult<Explanation> {
    let version = admin.find_lead(&query.target)?;
    Ok(Json(Explanation::of(&version)))
}

async fn history(State(admin): AdminState, Query(query): Query<TargetQuery>) -> JsonResult<History> {
    Ok(Json(admin.find_lead(&query.target)?.context.history()))
}

async fn scrape(State(admin): AdminState) -> impl IntoResponse {
    let certificates = admin.site.borrow().certificate_expiries();
    let text = metrics::render(&admin.registry, &certificates, admin.proxy.spool_space.held());
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

async fn open_dashboard(State(admin): AdminState) -> JsonResult<String> {
    let dashboard = open_to_network(&admin, ListenAddress::Loopback(0)).map_err(AdminError::Internal)?;
    Ok(Json(dashboard.url))
}

async fn operator_password(State(admin): AdminState) -> impl IntoResponse {
    Json(admin.proxy.operator_password.clone())
}

async fn set_metric(State(admin): AdminState, Json(metric): Json<MetricValue>) -> JsonResult<()> {
    let MetricValue { target, name, value } = metric;
    let mut is_declared = false;
    for version in admin.find(&target)? {
        if version.pool.update(|engine, now| engine.set_metric(now, &name, value)) {
            is_declared = true;
        }
    }
    if !is_declared {
        let text = format!("{target} has no metric `{name}`; declare it under automatic_scaling.metrics");
        return Err(AdminError::NotFound(text));
    }
    Ok(Json(()))
}

async fn list_jobs(State(admin): AdminState) -> Json<Vec<JobStatus>> {
    Json(admin.cron.list())
}

async fn run_job(State(admin): AdminState, Json(JobChoice { job }): Json<JobChoice>) -> JsonResult<JobRun> {
    match admin.cron.run_now(&job).await {
        Ok(run) => Ok(Json(run)),
        Err(cause) => Err(AdminError::Job { job, cause }),
    }
}
