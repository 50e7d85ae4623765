//! The admin API on TCP, where any user and any web page can reach it: so it needs a token, and our own Host and Origin.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, ORIGIN, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::Admin;
use crate::accept::{ServerBounds, serve_routes};
use crate::config::normalize_host;
use crate::digest::random_secret;
use crate::files::write_whole;

/// A connection may last for any time, since a client can follow the logs on it.
const BOUNDS: ServerBounds = ServerBounds {
    connections: 256,
    head_bytes: 400 * 1024,
    head_timeout: Duration::from_secs(10),
    lifetime: Duration::MAX,
};
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

/// The dashboard's files hold nothing of the project, and need no token.
const PAGE: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("dashboard/icon.svg")),
    ("/style.css", "text/css", include_str!("dashboard/style.css")),
    ("/main.js", "text/javascript", include_str!("dashboard/main.js")),
    ("/parts.js", "text/javascript", include_str!("dashboard/parts.js")),
    ("/charts.js", "text/javascript", include_str!("dashboard/charts.js")),
    ("/overview.js", "text/javascript", include_str!("dashboard/overview.js")),
    ("/version.js", "text/javascript", include_str!("dashboard/version.js")),
];

pub(super) struct Guard {
    pub token: String,
    /// Opens `GET /metrics` alone.
    metrics_token: String,
    /// Beside `localhost` and addresses, which no stranger can point at us.
    hosts: Vec<String>,
}

impl Guard {
    /// The tokens are made once, and kept.
    pub fn new(state_folder: &Path, hosts: Vec<String>) -> anyhow::Result<Self> {
        let token = |name| {
            let file = state_folder.join(name);
            if !file.exists() {
                write_whole(&file, random_secret()?.as_bytes(), 0o600)
                    .with_context(|| format!("cannot write {}", file.display()))?;
            }
            let token = crate::config::read_text(&file)?.trim().to_owned();
            anyhow::ensure!(
                token.len() >= 16,
                "{} is too short for a token; remove it, and a new one is made",
                file.display()
            );
            Ok(token)
        };
        Ok(Self { token: token("admin.token")?, metrics_token: token("metrics.token")?, hosts })
    }

    fn judge(&self, method: &Method, path: &str, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        let authority = text(HOST).unwrap_or_default();
        let is_ours = |host: &str| {
            host == "localhost"
                || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.hosts.iter().any(|own| own == host)
        };
        if !normalize_host(authority).is_some_and(|host| is_ours(&host)) {
            return Err((StatusCode::FORBIDDEN, "this Host is not the admin API's; allow a name with --admin-host"));
        }
        if text(ORIGIN).is_some_and(|origin| {
            origin.split_once("://").is_none_or(|(_, from)| !from.eq_ignore_ascii_case(authority))
        }) {
            return Err((StatusCode::FORBIDDEN, "another site's page may not use the admin API"));
        }
        let given = text(AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let has = |token: &String| {
            given.is_some_and(|(_, given)| verify_slices_are_equal(given.trim().as_bytes(), token.as_bytes()).is_ok())
        };
        match () {
            () if has(&self.token) || PAGE.iter().any(|(page, ..)| *page == path) => Ok(()),
            () if has(&self.metrics_token) && (method, path) == (&Method::GET, "/metrics") => Ok(()),
            () if has(&self.metrics_token) => Err((StatusCode::FORBIDDEN, "this token opens only GET /metrics")),
            () => Err((
                StatusCode::UNAUTHORIZED,
                "send `Authorization: Bearer TOKEN`, with admin.token from the state folder",
            )),
        }
    }
}

async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.judge(request.method(), request.uri().path(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err((status, why)) => (status, [(WWW_AUTHENTICATE, "Bearer")], why).into_response(),
    };
    let fixed = [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Returns where it listens.
pub(super) fn serve(admin: &Arc<Admin>, guard: Arc<Guard>, address: SocketAddr) -> anyhow::Result<SocketAddr> {
    let socket = crate::proxy::listen(address, false)
        .with_context(|| format!("cannot listen on {address} (choose another with --admin)"))?;
    let listener = tokio::net::TcpListener::from_std(socket)?;
    let with_page = PAGE
        .into_iter()
        .fold(admin.routes(), |routes, (path, kind, text)| routes.route(path, get(([(CONTENT_TYPE, kind)], text))));
    let (routes, bound) = (with_page.layer(from_fn_with_state(guard, check)), listener.local_addr()?);
    tokio::spawn(serve_routes(listener, routes, BOUNDS));
    Ok(bound)
}
