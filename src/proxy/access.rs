//! What became of a request: counted always, and written to the access log if there is one.

use std::cell::RefCell;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{REFERER, USER_AGENT};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode, Version};
use hyper::body::Body;

use super::handler::Inbound;
use super::headers::authority;
use super::response::ResponseBody;
use super::site::Route;
use crate::config::LogFormat;
use crate::telemetry::Sink;

const LONGEST_TEXT: usize = 1000;
const USUAL_LINE_BYTES: usize = 512;

/// The slot that a request had.
#[derive(Clone, Copy)]
pub(super) struct Served {
    pub instance: u32,
    pub wait: Duration,
    pub start: Start,
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Start {
    Warm,
    Thaw,
    Cold,
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum EndedBy {
    App,
    Proxy,
    Client,
}

/// Dropped before it is closed, it records that the client left.
pub(super) struct Account<'a> {
    inbound: &'a Inbound<'a>,
    pub route: Option<&'a Route>,
    line: Option<Line>,
    is_open: bool,
}

/// A line in the making. It is written when dropped.
pub(super) struct Line {
    sink: Arc<Sink>,
    fields: Fields,
    began: SystemTime,
    pub bytes: u64,
    pub ended_by: EndedBy,
}

struct Fields {
    text: Vec<u8>,
    format: LogFormat,
}

impl<'a> Account<'a> {
    pub fn open(inbound: &'a Inbound<'a>, head: &Parts) -> Self {
        let line =
            inbound.site.access_log.as_ref().map(|(format, sink)| Line::begin(*format, sink.clone(), inbound, head));
        Self { inbound, route: None, line, is_open: true }
    }

    pub fn close(mut self, response: &mut Response<ResponseBody>, refusal: Option<&'static str>) {
        let Some(mut line) = self.settle(Some(response.status()), refusal) else { return };
        let is_apps = self.inbound.served.get().is_some()
            && refusal.is_none_or(|reason| matches!(reason, "app_closed" | "app_protocol"));
        let author = if is_apps { EndedBy::App } else { EndedBy::Proxy };
        match response.body() {
            ResponseBody::Whole(_) => (line.bytes, line.ended_by) = (response.body().size_hint().lower(), author),
            _ => response.body_mut().log_to(line, author),
        }
    }

    fn settle(&mut self, status: Option<StatusCode>, refusal: Option<&'static str>) -> Option<Line> {
        self.is_open = false;
        self.route
            .map_or(&self.inbound.site.surroundings.telemetry.unrouted, |route| &route.pool.tally)
            .count(status, refusal);
        let mut line = self.line.take()?;
        let (fields, id) = (&mut line.fields, self.route.map(|route| &route.pool.service.id));
        fields.number("status", status.map_or(0, |status| status.as_u16().into()));
        refusal.iter().for_each(|reason| fields.word("reason", reason.as_bytes()));
        if let Some(id) = id {
            fields.word("service", id.service.as_str().as_bytes());
            fields.word("version", id.version.as_str().as_bytes());
        }
        if let Some(Served { instance, wait, start }) = self.inbound.served.get() {
            fields.number("instance", instance.into());
            fields.word("start", <&str>::from(start).as_bytes());
            fields.millis("wait_ms", wait);
        }
        Some(line)
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        if self.is_open {
            self.settle(None, None);
        }
    }
}

impl Line {
    fn begin(format: LogFormat, sink: Arc<Sink>, inbound: &Inbound<'_>, head: &Parts) -> Self {
        let (began, mut fields) = (SystemTime::now(), Fields { text: Vec::with_capacity(USUAL_LINE_BYTES), format });
        fields.time(began);
        match inbound.origin.address {
            address if address == inbound.peer.address => fields.word("client", inbound.peer.address_text.as_bytes()),
            address => fields.word("client", address.to_string().as_bytes()),
        }
        fields.text("method", head.method.as_str().as_bytes());
        fields.text("host", authority(head).unwrap_or_default());
        // Queries are left out, as they may hold secrets.
        fields.text("path", head.uri.path().as_bytes());
        fields.word("protocol", if head.version == Version::HTTP_2 { b"h2" } else { b"h1" });
        fields.text("request_id", inbound.origin.request_id());
        let header = |name| head.headers.get(name).map(HeaderValue::as_bytes);
        header(USER_AGENT).iter().for_each(|agent| fields.text("user_agent", agent));
        header(REFERER)
            .and_then(|url| url.split(|byte| *byte == b'?').next())
            .iter()
            .for_each(|url| fields.text("referer", url));
        Self { sink, fields, began, bytes: 0, ended_by: EndedBy::Client }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let fields = &mut self.fields;
        fields.number("bytes", self.bytes);
        fields.millis("duration_ms", self.began.elapsed().unwrap_or_default());
        fields.word("ended_by", <&str>::from(self.ended_by).as_bytes());
        fields.put(b"\n", b"}\n");
        self.sink.push(|backlog| backlog.extend_from_slice(&fields.text));
    }
}

/// Written by hand: through `fmt`, a line would cost a tenth of its request.
impl Fields {
    #[inline(always)]
    fn put(&mut self, as_text: &[u8], as_json: &[u8]) {
        match self.format {
            LogFormat::Text => self.text.extend_from_slice(as_text),
            LogFormat::Json => self.text.extend_from_slice(as_json),
        }
    }

    #[inline(always)]
    fn key(&mut self, name: &str) {
        self.put(b" ", b",\"");
        self.text.extend_from_slice(name.as_bytes());
        self.put(b"=", b"\":");
    }

    fn time(&mut self, time: SystemTime) {
        thread_local!(static SECOND: RefCell<(u64, String)> = const { RefCell::new((0, String::new())) });
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.put(b"", b"{\"time\":\"");
        SECOND.with_borrow_mut(|(second, text)| {
            if std::mem::replace(second, since_1970.as_secs()) != since_1970.as_secs() {
                *text = jiff::Timestamp::try_from(time).unwrap_or_default().strftime("%FT%T").to_string();
            }
            self.text.extend_from_slice(text.as_bytes());
        });
        self.thousandths(since_1970.subsec_millis());
        self.put(b"Z", b"Z\"");
    }

    /// One of ours, which needs no escapes.
    #[inline(always)]
    fn word(&mut self, name: &str, word: &[u8]) {
        self.key(name);
        self.put(b"", b"\"");
        self.text.extend_from_slice(word);
        self.put(b"", b"\"");
    }

    /// A client's. In either format it is a JSON string of printable ASCII.
    #[inline(always)]
    fn text(&mut self, name: &str, text: &[u8]) {
        self.key(name);
        self.quoted(&text[..text.len().min(LONGEST_TEXT)]);
    }

    fn quoted(&mut self, text: &[u8]) {
        let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) & (*byte != b'"') & (*byte != b'\\');
        self.text.push(b'"');
        // With no early exit, the check is done many bytes at a time.
        if text.iter().fold(true, |so_far, byte| so_far & is_plain(byte)) {
            self.text.extend_from_slice(text);
        } else {
            for unit in String::from_utf8_lossy(text).encode_utf16() {
                match u8::try_from(unit).ok().filter(is_plain) {
                    Some(byte) => self.text.push(byte),
                    None => drop(write!(self.text, "\\u{unit:04x}")),
                }
            }
        }
        self.text.push(b'"');
    }

    #[inline(always)]
    fn number(&mut self, name: &str, number: u64) {
        self.key(name);
        self.text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    #[inline(always)]
    fn millis(&mut self, name: &str, time: Duration) {
        self.number(name, time.as_millis() as u64);
        self.thousandths(time.subsec_micros() % 1000);
    }

    fn thousandths(&mut self, count: u32) {
        self.text.push(b'.');
        self.text.extend_from_slice(&[count / 100, count / 10 % 10, count % 10].map(|digit| b'0' + digit as u8));
    }
}
