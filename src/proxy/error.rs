//! Every answer that we give in an app's place: its status, its reason and its text.

use std::fmt::Write;
use std::time::Duration;

use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, Response, StatusCode};

use super::Site;
use super::body::ResponseBody;
use crate::engine::Refusal;
use crate::routing::Client;
use crate::upstream::ExchangeError;

const REASON: HeaderName = HeaderName::from_static("idlewake-reason");
const LISTED_SERVICES: usize = 50;

#[derive(Clone, Copy, Debug)]
pub(super) enum ProxyError {
    BadHost,
    UnknownHost,
    PrivatePath,
    Unsupported(&'static str),
    ClientAborted,
    ClientStalled,
    Refused(Refusal),
    Exhausted,
    AppClosed,
    AppProtocol,
    AppTimeout,
}

impl From<Refusal> for ProxyError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<ExchangeError> for ProxyError {
    fn from(error: ExchangeError) -> Self {
        match error {
            ExchangeError::Closed(_) => Self::AppClosed,
            ExchangeError::Protocol(_) => Self::AppProtocol,
            ExchangeError::TimedOut => Self::AppTimeout,
            ExchangeError::ClientAborted => Self::ClientAborted,
            ExchangeError::ClientStalled => Self::ClientStalled,
        }
    }
}

impl ProxyError {
    fn describe(self) -> (StatusCode, &'static str, &'static str) {
        const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
        match self {
            Self::BadHost => (StatusCode::BAD_REQUEST, "bad_host", "The request needs one valid Host header."),
            Self::UnknownHost => (StatusCode::NOT_FOUND, "unknown_host", "No service has this host name."),
            Self::PrivatePath => (StatusCode::NOT_FOUND, "lifecycle_path", "This path is not open to clients."),
            Self::Unsupported(text) => (StatusCode::NOT_IMPLEMENTED, "unsupported", text),
            Self::ClientAborted => {
                (StatusCode::BAD_REQUEST, "bad_body", "The request body was malformed or cut short.")
            }
            Self::ClientStalled => (StatusCode::REQUEST_TIMEOUT, "body_timeout", "The request body stopped arriving."),
            Self::Refused(Refusal::NoSuchInstance) => {
                (StatusCode::NOT_FOUND, "unknown_instance", "The service has no instance with this number.")
            }
            Self::Refused(Refusal::QueueFull) => {
                (UNAVAILABLE, "queue_full", "Too many requests are waiting for this service.")
            }
            Self::Refused(Refusal::PendingTimeout) => {
                (UNAVAILABLE, "pending_timeout", "No instance had room for the request in time.")
            }
            Self::Refused(Refusal::BackingOff { .. }) => {
                (UNAVAILABLE, "start_failed", "The app failed to start, and will be tried again.")
            }
            Self::Refused(Refusal::Stopped) => (UNAVAILABLE, "stopped", "The service is stopped."),
            Self::Refused(Refusal::OverQuota { .. }) => {
                (UNAVAILABLE, "over_quota", "The service has used up its instance hours for today.")
            }
            Self::Exhausted => (UNAVAILABLE, "proxy_exhausted", "The proxy cannot open another connection."),
            Self::AppClosed => {
                (StatusCode::BAD_GATEWAY, "app_closed", "The app closed the connection without answering.")
            }
            Self::AppProtocol => (StatusCode::BAD_GATEWAY, "app_protocol", "The app's answer was not valid HTTP."),
            Self::AppTimeout => (StatusCode::GATEWAY_TIMEOUT, "app_timeout", "The app did not answer in time."),
        }
    }

    /// Nothing of the request or of the app's output is in it.
    pub fn response(self, site: &Site, client: Client) -> Response<ResponseBody> {
        let (status, reason, text) = self.describe();
        let mut text = format!("{status}: {text}\n");
        match (self, client) {
            (Self::UnknownHost, Client::Local) => {
                for route in site.routes.iter().take(LISTED_SERVICES) {
                    let _ = writeln!(text, "  {}", route.pool.url());
                }
            }
            (Self::Refused(Refusal::BackingOff { .. }) | Self::AppClosed | Self::AppProtocol, Client::Local) => {
                text.push_str("`idlewake logs` shows why.\n");
            }
            _ => {}
        }
        let mut response = Response::new(ResponseBody::Whole(text.into()));
        *response.status_mut() = status;
        let fixed = [
            (REASON, reason),
            (CONTENT_TYPE, "text/plain; charset=utf-8"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-store"),
        ];
        response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
        if status == StatusCode::SERVICE_UNAVAILABLE {
            let wait = if let Self::Refused(Refusal::BackingOff { retry_in } | Refusal::OverQuota { retry_in }) = self {
                retry_in
            } else {
                Duration::ZERO
            };
            response.headers_mut().insert(RETRY_AFTER, (wait.as_secs() + 1).into());
        }
        response
    }
}
