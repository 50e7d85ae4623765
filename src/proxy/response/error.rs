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
use crate::spool::SpoolError;
use crate::upstream::ExchangeError;

const LISTED_SERVICES: usize = 50;

pub const REFUSAL_REASONS: &[&str] = <Reason as strum::VariantNames>::VARIANTS;

#[derive(Clone, Copy, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
enum Reason {
    BadHost,
    UnknownHost,
    LifecyclePath,
    Unsupported,
    Malformed,
    HeadTooLarge,
    AmbiguousFraming,
    BodyTooLarge,
    Loop,
    Password,
    Login,
    NoSuchFile,
    UnreadableFile,
    Method,
    Precondition,
    Range,
    Building,
    CannotRun,
    ChangeFailed,
    RateLimit,
    Starting,
    Shed,
    TooManyUpgrades,
    BadBody,
    BodyTimeout,
    UnknownInstance,
    QueueFull,
    PendingTimeout,
    StartFailed,
    Stopped,
    OverQuota,
    ProxyExhausted,
    BuffersFull,
    AppClosed,
    AppProtocol,
    AppTimeout,
}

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
    BuffersFull,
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
            ExchangeError::BodyTooLarge | ExchangeError::Spool(SpoolError::TooLarge) => Self::BodyTooLarge,
            ExchangeError::Spool(SpoolError::Full) => Self::BuffersFull,
            ExchangeError::ClientStalled => Self::ClientStalled,
        }
    }
}

impl ProxyError {
    fn describe(&self) -> (StatusCode, Reason, &'static str) {
        const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
        match self {
            Self::BadHost => (StatusCode::BAD_REQUEST, Reason::BadHost, "The request needs one valid Host header."),
            Self::UnknownHost => (StatusCode::NOT_FOUND, Reason::UnknownHost, "No service has this host name."),
            Self::PrivatePath => (StatusCode::NOT_FOUND, Reason::LifecyclePath, "This path is not open to clients."),
            Self::Unsupported => {
                (StatusCode::NOT_IMPLEMENTED, Reason::Unsupported, "CONNECT is supported only for WebSockets.")
            }
            Self::Unreadable(RequestError::Malformed | RequestError::Http2) => {
                (StatusCode::BAD_REQUEST, Reason::Malformed, "The request is not valid HTTP.")
            }
            Self::Unreadable(RequestError::HeadTooLarge) => (
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                Reason::HeadTooLarge,
                "The request has too many headers, or too long ones.",
            ),
            Self::Unreadable(RequestError::AmbiguousFraming) => (
                StatusCode::BAD_REQUEST,
                Reason::AmbiguousFraming,
                "Send either Content-Length or Transfer-Encoding: chunked, alone.",
            ),
            Self::BodyTooLarge => (
                StatusCode::PAYLOAD_TOO_LARGE,
                Reason::BodyTooLarge,
                "The request body is larger than this service takes.",
            ),
            Self::Loop => (
                StatusCode::LOOP_DETECTED,
                Reason::Loop,
                "The request keeps coming back. An app that passes it on must change its Host.",
            ),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, Reason::Password, "This service needs a password."),
            Self::LoginRequired => (StatusCode::UNAUTHORIZED, Reason::Login, "This path is for the operator."),
            Self::NoSuchFile => (StatusCode::NOT_FOUND, Reason::NoSuchFile, "There is no such file."),
            Self::UnreadableFile => {
                (StatusCode::INTERNAL_SERVER_ERROR, Reason::UnreadableFile, "The file cannot be read.")
            }
            Self::MethodNotAllowed => {
                (StatusCode::METHOD_NOT_ALLOWED, Reason::Method, "A static file takes only GET and HEAD.")
            }
            Self::PreconditionFailed => {
                (StatusCode::PRECONDITION_FAILED, Reason::Precondition, "The file has changed.")
            }
            Self::RangeBeyond(_) => {
                (StatusCode::RANGE_NOT_SATISFIABLE, Reason::Range, "The range lies beyond the file's end.")
            }
            Self::Building => (UNAVAILABLE, Reason::Building, "The app is still being built."),
            Self::CannotRun => (UNAVAILABLE, Reason::CannotRun, "The app cannot run here."),
            Self::ChangeFailed => (UNAVAILABLE, Reason::ChangeFailed, "The app did not start after its last change."),
            Self::RateLimited(_) => (StatusCode::TOO_MANY_REQUESTS, Reason::RateLimit, "Too many requests."),
            Self::Starting(_) => (UNAVAILABLE, Reason::Starting, "The app is starting."),
            Self::Refused(Refusal::Shed) => (UNAVAILABLE, Reason::Shed, "The service is too busy for this request."),
            Self::Refused(Refusal::TooManyUpgrades) => {
                (UNAVAILABLE, Reason::TooManyUpgrades, "The service has too many open WebSockets.")
            }
            Self::ClientAborted => {
                (StatusCode::BAD_REQUEST, Reason::BadBody, "The request body was malformed or cut short.")
            }
            Self::ClientStalled => {
                (StatusCode::REQUEST_TIMEOUT, Reason::BodyTimeout, "The request body stopped arriving.")
            }
            Self::Refused(Refusal::NoSuchInstance) => {
                (StatusCode::NOT_FOUND, Reason::UnknownInstance, "The service has no instance with this number.")
            }
            Self::Refused(Refusal::QueueFull) => {
                (UNAVAILABLE, Reason::QueueFull, "Too many requests are waiting for this service.")
            }
            Self::Refused(Refusal::PendingTimeout) => {
                (UNAVAILABLE, Reason::PendingTimeout, "No instance had room for the request in time.")
            }
            Self::Refused(Refusal::BackingOff { .. }) => {
                (UNAVAILABLE, Reason::StartFailed, "The app failed to start, and will be tried again.")
            }
            Self::Refused(Refusal::Stopped | Refusal::Moved) => {
                (UNAVAILABLE, Reason::Stopped, "The service is stopped.")
            }
            Self::Refused(Refusal::OverQuota { .. }) => {
                (UNAVAILABLE, Reason::OverQuota, "The service has used up its instance hours for today.")
            }
            Self::Exhausted => (UNAVAILABLE, Reason::ProxyExhausted, "The proxy cannot open another connection."),
            Self::BuffersFull => (UNAVAILABLE, Reason::BuffersFull, "The proxy has no room for the request body."),
            Self::AppClosed => {
                (StatusCode::BAD_GATEWAY, Reason::AppClosed, "The app closed the connection without answering.")
            }
            Self::AppProtocol => (StatusCode::BAD_GATEWAY, Reason::AppProtocol, "The app's answer was not valid HTTP."),
            Self::AppTimeout => (StatusCode::GATEWAY_TIMEOUT, Reason::AppTimeout, "The app did not answer in time."),
        }
    }

    pub fn reason(&self) -> &'static str {
        self.describe().1.into()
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
        set(REASON, reason.into());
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
