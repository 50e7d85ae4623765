//! What a request must pass before it may wake anything.

mod rate_limit;

use std::time::Duration;

use aws_lc_rs::digest::{self, Digest, SHA256};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, USER_AGENT};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};

use super::handler::Inbound;
use super::response::{self, ProxyError, ResponseBody};
use crate::config::{NoWake, Rate, Traffic};
use crate::driver::{Pool, VersionState};
use rate_limit::{Limiter, client_key};

/// For each client, so that a password cannot be found by trying.
const WRONG_PASSWORDS: Rate = Rate { count: 20, period: Duration::from_secs(60) };

pub(super) struct Gates {
    per_client: Option<Limiter>,
    /// Digests are compared, so that the time taken says nothing of the password.
    password: Option<(Digest, Limiter)>,
    per_service: Option<Limiter>,
}

impl Gates {
    pub fn new(traffic: &Traffic) -> Self {
        Self {
            per_client: traffic.client_rate_limit.map(Limiter::new),
            password: traffic
                .password
                .as_ref()
                .map(|password| (digest::digest(&SHA256, password.as_bytes()), Limiter::new(WRONG_PASSWORDS))),
            per_service: traffic.rate_limit.map(Limiter::new),
        }
    }

    /// `None` lets it through. One client's excess, or a stranger's, uses up none of the service's rate.
    pub fn check(
        &self,
        inbound: &Inbound<'_>,
        head: &Parts,
        pool: &Pool,
    ) -> Result<Option<Response<ResponseBody>>, ProxyError> {
        if is_no_wake(&pool.service.traffic.no_wake, head) {
            return Ok(Some(health_of(pool)));
        }
        let client = || client_key(inbound.origin.address);
        if let Some(limiter) = &self.per_client {
            limiter.admit(client()).map_err(ProxyError::RateLimited)?;
        }
        if let Some((expected, mistakes)) = &self.password {
            mistakes.peek(client()).map_err(ProxyError::RateLimited)?;
            let given = head.headers.get(AUTHORIZATION).and_then(basic_password).ok_or(ProxyError::Unauthorized)?;
            if digest::digest(&SHA256, &given).as_ref() != expected.as_ref() {
                mistakes.admit(client()).map_err(ProxyError::RateLimited)?;
                return Err(ProxyError::Unauthorized);
            }
        }
        if let Some(limiter) = &self.per_service {
            limiter.admit(0).map_err(ProxyError::RateLimited)?;
        }
        Ok(None)
    }
}

/// Any user name will do.
fn basic_password(header: &HeaderValue) -> Option<Vec<u8>> {
    let (_, encoded) =
        header.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let mut credentials = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    Some(credentials.split_off(credentials.iter().position(|byte| *byte == b':')? + 1))
}

fn is_no_wake(rules: &NoWake, head: &Parts) -> bool {
    let agent = || Some(String::from_utf8_lossy(head.headers.get(USER_AGENT)?.as_bytes()).to_ascii_lowercase());
    rules.paths.iter().any(|pattern| pattern.matches(head.uri.path()))
        || (!rules.user_agents.is_empty()
            && agent().is_some_and(|agent| rules.user_agents.iter().any(|part| agent.contains(part))))
}

/// Asleep is healthy: a real request would be served.
fn health_of(pool: &Pool) -> Response<ResponseBody> {
    let state = pool.state();
    let is_healthy =
        matches!(state, VersionState::Asleep | VersionState::Standby | VersionState::Starting | VersionState::Serving);
    let mut response =
        response::text(if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{state}\n"));
    response.headers_mut().insert(response::REASON, HeaderValue::from_static("no_wake"));
    // A crawler must not take this for the page.
    response.headers_mut().insert("x-robots-tag", HeaderValue::from_static("noindex"));
    response
}
