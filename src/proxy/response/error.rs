//! Every answer that we give in an app's place: its status, its reason and its text.

use std::fmt::Write;
use std::time::Duration;

use http::header::{ALLOW, CONTENT_RANGE, CONTENT_TYPE, REFRESH, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};
use idlewake_http1::RequestError;

use super::{REASON, ResponseBody};
use crate::config::{ErrorCode, ErrorPage, WaitingPage};
use crate::driver::{Pool, quoted_output};
use crate::engine::Refusal;
use crate::proxy::site::{Route, Site};
use crate::routing::Client;
use crate::upstream::ExchangeError;

const LISTED_SERVICES: usize = 50;

#[derive(Debug)]
pub(in crate::proxy) enum ProxyError {
    BadHost,
    UnknownHost,
    PrivatePath,
    Unsupported,
    Unreadable(RequestError),
    BodyTooLarge,
    Loop,
    Unauthorized,
    LoginRequired,
    NoSuchFile,
    UnreadableFile,
    MethodNotAllowed,
    PreconditionFailed,
    /// With the file's length.
    RangeBeyond(u64),
    Building,
    CannotRun,
    /// The app still runs as it was before its files last changed.
    ChangeFailed,
    /// With how long to wait.
    RateLimited(Duration),
    Starting(WaitingPage),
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
            ExchangeError::BodyTooLarge => Self::BodyTooLarge,
            ExchangeError::ClientStalled => Self::ClientStalled,
        }
    }
}

impl ProxyError {
    fn describe(&self) -> (StatusCode, &'static str, &'static str) {
        const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
        match self {
            Self::BadHost => (StatusCode::BAD_REQUEST, "bad_host", "The request needs one valid Host header."),
            Self::UnknownHost => (StatusCode::NOT_FOUND, "unknown_host", "No service has this host name."),
            Self::PrivatePath => (StatusCode::NOT_FOUND, "lifecycle_path", "This path is not open to clients."),
            Self::Unsupported => {
                (StatusCode::NOT_IMPLEMENTED, "unsupported", "CONNECT is supported only for WebSockets.")
            }
            Self::Unreadable(RequestError::Malformed | RequestError::Http2) => {
                (StatusCode::BAD_REQUEST, "malformed", "The request is not valid HTTP.")
            }
            Self::Unreadable(RequestError::HeadTooLarge) => (
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "head_too_large",
                "The request has too many headers, or too long ones.",
            ),
            Self::Unreadable(RequestError::AmbiguousFraming) => (
                StatusCode::BAD_REQUEST,
                "ambiguous_framing",
                "Send either Content-Length or Transfer-Encoding: chunked, alone.",
            ),
            Self::BodyTooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", "The request body is larger than this service takes.")
            }
            Self::Loop => (
                StatusCode::LOOP_DETECTED,
                "loop",
                "The request keeps coming back. An app that passes it on must change its Host.",
            ),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "password", "This service needs a password."),
            Self::LoginRequired => (StatusCode::UNAUTHORIZED, "login", "This path is for the operator."),
            Self::NoSuchFile => (StatusCode::NOT_FOUND, "no_such_file", "There is no such file."),
            Self::UnreadableFile => (StatusCode::INTERNAL_SERVER_ERROR, "unreadable_file", "The file cannot be read."),
            Self::MethodNotAllowed => {
                (StatusCode::METHOD_NOT_ALLOWED, "method", "A static file takes only GET and HEAD.")
            }
            Self::PreconditionFailed => (StatusCode::PRECONDITION_FAILED, "precondition", "The file has changed."),
            Self::RangeBeyond(_) => {
                (StatusCode::RANGE_NOT_SATISFIABLE, "range", "The range lies beyond the file's end.")
            }
            Self::Building => (UNAVAILABLE, "building", "The app is still being built."),
            Self::CannotRun => (UNAVAILABLE, "cannot_run", "The app cannot run here."),
            Self::ChangeFailed => (UNAVAILABLE, "change_failed", "The app did not start after its last change."),
            Self::RateLimited(_) => (StatusCode::TOO_MANY_REQUESTS, "rate_limit", "Too many requests."),
            Self::Starting(_) => (UNAVAILABLE, "starting", "The app is starting."),
            Self::Refused(Refusal::Shed) => (UNAVAILABLE, "shed", "The service is too busy for this request."),
            Self::Refused(Refusal::TooManyUpgrades) => {
                (UNAVAILABLE, "too_many_upgrades", "The service has too many open WebSockets.")
            }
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
            Self::Refused(Refusal::Stopped | Refusal::Moved) => (UNAVAILABLE, "stopped", "The service is stopped."),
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

    pub fn reason(&self) -> &'static str {
        self.describe().1
    }

    fn page_among<'a>(&self, pages: &'a [ErrorPage]) -> Option<&'a ErrorPage> {
        let code = match self {
            Self::Refused(Refusal::OverQuota { .. }) => ErrorCode::OverQuota,
            Self::AppTimeout | Self::Refused(Refusal::PendingTimeout) => ErrorCode::Timeout,
            Self::RateLimited(_) => ErrorCode::DosApiDenial,
            _ if self.describe().0.is_server_error() => ErrorCode::Default,
            _ => return None,
        };
        [code, ErrorCode::Default].iter().find_map(|code| pages.iter().find(|page| page.code == *code))
    }

    /// What a developer needs to know of it.
    fn details(&self, pool: &Pool) -> Option<String> {
        match self {
            Self::ChangeFailed => pool.failed_change.lock().clone(),
            Self::CannotRun => pool.obstacle(),
            Self::Refused(Refusal::BackingOff { .. }) => pool.last_failure().as_ref().map(ToString::to_string),
            Self::AppClosed | Self::AppProtocol => {
                Some(format!("Its last output:{}", quoted_output(&pool.last_output())))
            }
            _ => None,
        }
    }

    /// Nothing of the request is in it, and the app's output only for its developer.
    pub fn response(self, site: &Site, route: Option<&Route>, client: Client) -> Response<ResponseBody> {
        let (status, reason, text) = self.describe();
        let mut text = format!("{status}: {text}\n");
        let details = route.filter(|_| site.shows_failures_to(client)).and_then(|route| self.details(&route.pool));
        match (&self, client) {
            _ if details.is_some() => text.extend(["\n", details.as_deref().unwrap_or_default(), "\n"]),
            (Self::UnknownHost, Client::Local) => {
                for route in site.routes.iter().flatten().take(LISTED_SERVICES) {
                    let _ = writeln!(text, "  {}", route.pool.url());
                }
            }
            (Self::Refused(Refusal::BackingOff { .. }) | Self::AppClosed | Self::AppProtocol, Client::Local) => {
                text.push_str("`idlewake logs` shows why.\n");
            }
            (Self::CannotRun, Client::Local) => text.push_str("`idlewake status` shows why.\n"),
            (Self::LoginRequired, Client::Local) => text.push_str("`idlewake login` prints the password.\n"),
            _ => {}
        }
        let mut response = super::text(status, text);
        if let Some(page) =
            route.filter(|_| details.is_none()).and_then(|route| self.page_among(&route.pool.service.error_pages))
        {
            response.headers_mut().insert(CONTENT_TYPE, page.mime_type.clone());
            *response.body_mut() = ResponseBody::Whole(page.body.clone());
        }
        let mut set = |name, value| _ = response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(REASON, reason);
        if details.is_some() {
            set(REFRESH, "2");
        }
        let mut wait = Duration::ZERO;
        match self {
            Self::MethodNotAllowed => set(ALLOW, "GET, HEAD"),
            Self::RangeBeyond(length) => response
                .headers_mut()
                .extend(HeaderValue::try_from(format!("bytes */{length}")).map(|range| (CONTENT_RANGE, range))),
            Self::Unauthorized | Self::LoginRequired => {
                set(WWW_AUTHENTICATE, "Basic realm=\"idlewake\", charset=\"UTF-8\"")
            }
            Self::Starting(page) => {
                set(CONTENT_TYPE, "text/html; charset=utf-8");
                set(REFRESH, "1");
                let html = if let WaitingPage::Own(html) = page { html } else { include_str!("waiting.html").into() };
                *response.body_mut() = ResponseBody::Whole(html);
            }
            Self::RateLimited(time)
            | Self::Refused(Refusal::BackingOff { retry_in: time } | Refusal::OverQuota { retry_in: time }) => {
                wait = time
            }
            _ => {}
        }
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.headers_mut().insert(RETRY_AFTER, (wait.as_secs() + 1).into());
        }
        response
    }
}
