//! Who may use the admin API on TCP. Any user and any web page can reach it there, so a request needs a token, and the
//! API's own Host and Origin.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context as _, ensure};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::{HeaderMap, HeaderName, Method, StatusCode};

use crate::config::{normalize_host, read_text};
use crate::digest::random_secret;
use crate::files::write_whole;

const SHORTEST_TOKEN: usize = 16;

pub(super) struct AccessRules {
    pub admin_token: String,
    /// This token opens `GET /metrics` alone.
    metrics_token: String,
    /// The names that are allowed beside `localhost` and IP addresses, which no stranger can point at us.
    hosts: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Denial {
    #[error("this Host is not the admin API's; allow a name with --admin-host")]
    ForeignHost,
    #[error("another site's page may not use the admin API")]
    ForeignOrigin,
    #[error("this token opens only GET /metrics")]
    MetricsOnly,
    #[error("send `Authorization: Bearer TOKEN`, with admin.token from the state folder")]
    NoToken,
}

impl Denial {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::ForeignHost | Self::ForeignOrigin | Self::MetricsOnly => StatusCode::FORBIDDEN,
            Self::NoToken => StatusCode::UNAUTHORIZED,
        }
    }
}

impl AccessRules {
    pub fn new(state_folder: &Path, hosts: Vec<String>) -> anyhow::Result<Self> {
        let admin_token = read_or_make_token(&state_folder.join("admin.token"))?;
        let metrics_token = read_or_make_token(&state_folder.join("metrics.token"))?;
        Ok(Self { admin_token, metrics_token, hosts })
    }

    pub fn check_site(&self, headers: &HeaderMap) -> Result<(), Denial> {
        let authority = text_of(headers, HOST).unwrap_or_default();
        if !normalize_host(authority).is_some_and(|host| self.is_own_host(&host)) {
            return Err(Denial::ForeignHost);
        }
        let Some(origin) = text_of(headers, ORIGIN) else { return Ok(()) };
        match origin.split_once("://") {
            Some((_, from)) if from.eq_ignore_ascii_case(authority) => Ok(()),
            _ => Err(Denial::ForeignOrigin),
        }
    }

    pub fn check_token(&self, method: &Method, path: &str, headers: &HeaderMap) -> Result<(), Denial> {
        let given = bearer_token(headers).ok_or(Denial::NoToken)?;
        let is_given = |token: &str| verify_slices_are_equal(given.as_bytes(), token.as_bytes()).is_ok();
        if is_given(&self.admin_token) {
            Ok(())
        } else if !is_given(&self.metrics_token) {
            Err(Denial::NoToken)
        } else if method == Method::GET && path == "/metrics" {
            Ok(())
        } else {
            Err(Denial::MetricsOnly)
        }
    }

    fn is_own_host(&self, host: &str) -> bool {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.hosts.iter().any(|own| own == host)
    }
}

fn read_or_make_token(file: &Path) -> anyhow::Result<String> {
    if !file.exists() {
        write_whole(file, random_secret()?.as_bytes(), 0o600)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    let token = read_text(file)?.trim().to_owned();
    ensure!(
        token.len() >= SHORTEST_TOKEN,
        "{} is too short for a token; remove it, and a new one is made",
        file.display()
    );
    Ok(token)
}

/// A value that is not text counts as empty, and so matches nothing.
fn text_of(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text_of(headers, AUTHORIZATION)?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim()) } else { None }
}
