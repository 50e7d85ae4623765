//! The third stage: what a request must pass before it may wake anything or read a file.

use std::ops::ControlFlow;

use http::header::USER_AGENT;
use http::{HeaderName, StatusCode};

use super::route::StaticFile;
use crate::config::NoWake;
use crate::proxy::error::ProxyError;
use crate::proxy::gates::Admitted;
use crate::proxy::request::Request;
use crate::proxy::response::{Draft, REASON};
use crate::proxy::site::Route;
use crate::routing;
use crate::version::{Version, VersionState};

pub(super) fn check(
    request: &Request<'_>,
    route: &Route,
    file: Option<&StaticFile<'_>>,
) -> Result<ControlFlow<Draft, Admitted>, ProxyError> {
    let service = &route.version.service;
    let login = match file {
        Some(file) => file.login,
        None if is_no_wake(&service.traffic.no_wake, request) => {
            return Ok(ControlFlow::Break(health_of(&route.version)));
        }
        None => routing::login_for(service, request.path()),
    };
    route.gates.admit(request.origin.address, &request.head.headers, login).map(ControlFlow::Continue)
}

fn is_no_wake(rules: &NoWake, request: &Request<'_>) -> bool {
    if rules.paths.iter().any(|pattern| pattern.matches(request.path())) {
        return true;
    }
    if rules.user_agents.is_empty() {
        return false;
    }
    let Some(agent) = request.head.headers.get(USER_AGENT) else { return false };
    let agent = String::from_utf8_lossy(agent.as_bytes()).to_ascii_lowercase();
    rules.user_agents.iter().any(|part| agent.contains(part))
}

/// A version that is asleep is healthy, since a real request would be served.
fn health_of(version: &Version) -> Draft {
    use VersionState::{Asleep, Serving, Standby, Starting, Static};
    let state = version.state();
    let is_healthy = matches!(state, Asleep | Standby | Starting | Serving | Static);
    let status = if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let mut draft = Draft::text(status, format!("{state}\n"));
    draft.set(REASON, "no_wake");
    // A crawler must not take this answer for the page.
    draft.set(HeaderName::from_static("x-robots-tag"), "noindex");
    draft
}
