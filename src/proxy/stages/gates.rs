//! The third stage: what a request must pass before it may wake anything or read a file.

use std::ops::ControlFlow;

use http::{HeaderName, StatusCode};

use super::route::StaticFile;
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
        None if service.traffic.no_wake.matches(request.head) => {
            return Ok(ControlFlow::Break(health_of(&route.version)));
        }
        None => routing::login_for(service, request.path()),
    };
    route.gates.admit(request.origin.address, &request.head.headers, login).map(ControlFlow::Continue)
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
