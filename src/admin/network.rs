//! The admin API on TCP, with the dashboard.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::access::{AccessRules, Denial};
use crate::accept::{ServerBounds, serve_routes};
use crate::proxy::{listen, reachable};

/// A connection may last for any time, since a client can follow the logs on it.
const BOUNDS: ServerBounds = ServerBounds {
    connections: 256,
    head_bytes: 400 * 1024,
    head_timeout: Duration::from_secs(10),
    lifetime: Duration::MAX,
};
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

/// The path, type and text of each of the dashboard's files. They hold nothing of the project, and need no token.
const DASHBOARD_FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("dashboard/icon.svg")),
    ("/style.css", "text/css", include_str!("dashboard/style.css")),
    ("/main.js", "text/javascript", include_str!("dashboard/main.js")),
    ("/parts.js", "text/javascript", include_str!("dashboard/parts.js")),
    ("/charts.js", "text/javascript", include_str!("dashboard/charts.js")),
    ("/overview.js", "text/javascript", include_str!("dashboard/overview.js")),
    ("/version.js", "text/javascript", include_str!("dashboard/version.js")),
];

/// A listener that is opened on request, and only once.
pub struct NetworkListener {
    /// The host names by which it may be reached.
    hosts: Vec<String>,
    opened: Mutex<Option<Dashboard>>,
}

#[derive(Clone)]
pub struct Dashboard {
    pub address: SocketAddr,
    /// The URL has the admin token in it.
    pub url: String,
}

impl NetworkListener {
    pub fn new(hosts: Vec<String>) -> Self {
        Self { hosts, opened: Mutex::default() }
    }

    pub(super) fn open(
        &self,
        address: SocketAddr,
        state_folder: &Path,
        mut routes: Router,
    ) -> anyhow::Result<Dashboard> {
        let mut opened = self.opened.lock();
        if let Some(dashboard) = &*opened {
            return Ok(dashboard.clone());
        }
        let rules = Arc::new(AccessRules::new(state_folder, self.hosts.clone())?);
        let socket = listen(address, false)
            .with_context(|| format!("cannot listen on {address} (choose another with --admin)"))?;
        let listener = tokio::net::TcpListener::from_std(socket)?;
        let address = listener.local_addr()?;
        let token = utf8_percent_encode(&rules.admin_token, NON_ALPHANUMERIC);
        let dashboard = Dashboard { address, url: format!("http://{}/#token={token}", reachable(address)) };

        for (path, content_type, text) in DASHBOARD_FILES {
            routes = routes.route(path, get(([(CONTENT_TYPE, content_type)], text)));
        }
        tokio::spawn(serve_routes(listener, routes.layer(from_fn_with_state(rules, guard)), BOUNDS));
        *opened = Some(dashboard.clone());
        Ok(dashboard)
    }
}

async fn guard(State(rules): State<Arc<AccessRules>>, request: Request, next: Next) -> Response {
    let mut response = match check(&rules, &request) {
        Ok(()) => next.run(request).await,
        Err(denial) => (denial.status(), [(WWW_AUTHENTICATE, "Bearer")], denial.to_string()).into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn check(rules: &AccessRules, request: &Request) -> Result<(), Denial> {
    rules.check_site(request.headers())?;
    let path = request.uri().path();
    if DASHBOARD_FILES.iter().any(|(file, ..)| *file == path) {
        return Ok(());
    }
    rules.check_token(request.method(), path, request.headers())
}
