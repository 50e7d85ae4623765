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
use crate::config::{Login, NoWake, Rate, Service};
use crate::driver::{Pool, VersionState};
use crate::routing;
use rate_limit::{Limiter, client_key};

/// For each client, so that a password cannot be found by trying.
const WRONG_PASSWORDS: Rate = Rate { count: 20, period: Duration::from_secs(60) };

pub(super) struct Gates {
    per_client: Option<Limiter>,
    password: Option<Password>,
    per_service: Option<Limiter>,
}

struct Password {
    /// Digests are compared, so that the time taken says nothing of a password.
    accepted: Vec<Digest>,
    /// Otherwise only the paths with a `login` ask for one.
    guards_all: bool,
    mistakes: Limiter,
}

impl Gates {
    pub fn new(service: &Service, operator_password: &str) -> Self {
        let traffic = &service.traffic;
        let is_guarded = traffic.password.is_some() || service.has_login();
        let accepted = traffic.password.as_deref().into_iter().chain([operator_password]);
        Self {
            per_client: traffic.client_rate_limit.map(Limiter::new),
            password: is_guarded.then(|| Password {
                accepted: accepted.map(|password| digest::digest(&SHA256, password.as_bytes())).collect(),
                guards_all: traffic.password.is_some(),
                mistakes: Limiter::new(WRONG_PASSWORDS),
            }),
            per_service: traffic.rate_limit.map(Limiter::new),
        }
    }

    /// For a request on its way to the app. `None` lets it through.
    pub fn check(
        &self,
        inbound: &Inbound<'_>,
        head: &mut Parts,
        pool: &Pool,
    ) -> Result<Option<Response<ResponseBody>>, ProxyError> {
        if is_no_wake(&pool.service.traffic.no_wake, head) {
            return Ok(Some(health_of(pool)));
        }
        let login = routing::login_for(&pool.service, head.uri.path());
        // A browser goes on sending it to open paths too.
        if self.admit(inbound, head, login)? {
            head.headers.remove(AUTHORIZATION);
        }
        Ok(None)
    }

    /// Returns whether it has our password. One client's excess, or a stranger's, uses up none of the service's rate.
    pub fn admit(&self, inbound: &Inbound<'_>, head: &Parts, login: Login) -> Result<bool, ProxyError> {
        let (client, mut is_right) = (|| client_key(inbound.origin.address), false);
        let counts = !inbound.is_counted.replace(true);
        if let Some(limiter) = self.per_client.as_ref().filter(|_| counts) {
            limiter.admit(client()).map_err(ProxyError::RateLimited)?;
        }
        if let Some(Password { accepted, guards_all, mistakes }) = &self.password {
            let given =
                head.headers.get(AUTHORIZATION).and_then(basic_password).map(|given| digest::digest(&SHA256, &given));
            is_right = given.is_some_and(|given| accepted.iter().any(|accepted| accepted.as_ref() == given.as_ref()));
            if *guards_all || login != Login::Optional {
                mistakes.peek(client()).map_err(ProxyError::RateLimited)?;
                if !is_right {
                    given.map_or(Ok(()), |_| mistakes.admit(client())).map_err(ProxyError::RateLimited)?;
                    return Err(if *guards_all { ProxyError::Unauthorized } else { ProxyError::LoginRequired });
                }
            }
        }
        if let Some(limiter) = self.per_service.as_ref().filter(|_| counts) {
            limiter.admit(0).map_err(ProxyError::RateLimited)?;
        }
        Ok(is_right)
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
    let is_healthy = matches!(
        state,
        VersionState::Asleep
            | VersionState::Standby
            | VersionState::Starting
            | VersionState::Serving
            | VersionState::Static
    );
    let mut response =
        response::text(if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{state}\n"));
    response.headers_mut().insert(response::REASON, HeaderValue::from_static("no_wake"));
    // A crawler must not take this for the page.
    response.headers_mut().insert("x-robots-tag", HeaderValue::from_static("noindex"));
    response
}
