//! Bytes to a response head, and the framing that it declares (RFC 9112, 6.3).

use std::mem::MaybeUninit;
use std::ops::Range;

use bytes::{Buf, BytesMut};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::{BodyDecoder, MAX_HEAD_BYTES, MAX_HEADERS, ProtocolError, decimal, is_hop_by_hop, tokens, write_field};

pub struct ResponseHead {
    pub status: StatusCode,
    pub body: BodyDecoder,
    pub keep_alive: bool,
}

/// What of the request decides how its response is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asked {
    Ordinary,
    Head,
    Upgrade,
}

impl Asked {
    pub fn by(method: &http::Method) -> Self {
        if method == http::Method::HEAD { Self::Head } else { Self::Ordinary }
    }
}

/// Where a response's end-to-end headers go.
pub enum Fields<'a> {
    /// They replace what it holds.
    Map(&'a mut HeaderMap),
    /// For a caller that only passes them on in HTTP/1.1, which is spared a map's cost.
    Lines(&'a mut PassedFields),
}

/// One allocation of this size holds most responses' headers.
const USUAL_FIELDS_BYTES: usize = 512;

#[derive(Default)]
pub struct PassedFields {
    lines: Vec<u8>,
    pub presence: Presence,
}

/// The headers that a proxy adds if they are missing.
#[derive(Clone, Copy, Default)]
pub struct Presence {
    pub has_date: bool,
    pub has_request_id: bool,
}

impl Fields<'_> {
    /// For one more attempt.
    pub fn again(&mut self) -> Fields<'_> {
        match self {
            Self::Map(headers) => Fields::Map(headers),
            Self::Lines(lines) => Fields::Lines(lines),
        }
    }
}

impl PassedFields {
    #[inline(always)]
    pub fn push(&mut self, name: &str, value: &[u8]) {
        if self.lines.is_empty() {
            self.lines.reserve(USUAL_FIELDS_BYTES);
        }
        self.presence.has_date |= name == "date";
        self.presence.has_request_id |= name == "x-request-id";
        write_field(&mut self.lines, name, &[value]);
    }

    /// It is empty afterwards.
    pub fn move_to(&mut self, out: &mut Vec<u8>) -> Presence {
        out.append(&mut self.lines);
        std::mem::take(&mut self.presence)
    }
}

#[derive(Default)]
pub struct HeadParser {
    /// How much of an incomplete head was seen, so that a trickle is parsed once a line, not once a byte.
    seen: usize,
    /// The headers to pass on, and where their values lie. Kept for its allocation.
    fields: Vec<(HeaderName, Range<usize>)>,
}

/// What the headers say about the connection and the body.
#[derive(Default)]
struct Framing {
    length: Option<u64>,
    chunked: bool,
    close: bool,
    keep_alive: bool,
    /// Headers that `Connection` names as its own.
    listed: Vec<HeaderName>,
}

impl HeadParser {
    /// Takes a final head off the front of `received`, passing over interim ones. `Content-Length` is among
    /// its `fields` only where it describes a body that is not sent.
    pub fn parse(
        &mut self,
        received: &mut BytesMut,
        asked: Asked,
        fields: Fields<'_>,
    ) -> Result<Option<ResponseHead>, ProtocolError> {
        loop {
            let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
            let mut parsed = httparse::Response::new(&mut []);
            let status = match self.seen == 0 || received[self.seen..].contains(&b'\n') {
                true => httparse::ParserConfig::default().parse_response_with_uninit_headers(
                    &mut parsed,
                    received,
                    &mut slots,
                )?,
                false => httparse::Status::Partial,
            };
            let length = if let httparse::Status::Complete(length) = status { length } else { received.len() };
            if length > MAX_HEAD_BYTES {
                return Err(ProtocolError::HeadTooLarge);
            }
            self.seen = if status.is_partial() { length } else { 0 };
            if status.is_partial() {
                return Ok(None);
            }
            let status = parsed.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(httparse::Error::Status)?;
            let switches = status == StatusCode::SWITCHING_PROTOCOLS;
            if switches && asked != Asked::Upgrade {
                return Err(ProtocolError::UnexpectedUpgrade);
            }
            if status.is_informational() && !switches {
                received.advance(length);
                continue;
            }

            let is_http11 = parsed.version == Some(1);
            let framing = self.sort_headers(parsed.headers, received, switches)?;
            if framing.chunked && (framing.length.is_some() || !is_http11) {
                return Err(ProtocolError::TransferEncoding);
            }
            let describes_unsent_body = asked == Asked::Head || status == StatusCode::NOT_MODIFIED;
            let described = framing.length.filter(|_| describes_unsent_body);
            let passed = self.fields.drain(..).filter(|(name, _)| !framing.listed.contains(name));
            match fields {
                Fields::Lines(lines) => {
                    passed.for_each(|(name, range)| lines.push(name.as_str(), &received[range]));
                    described.iter().for_each(|length| {
                        lines.push("content-length", itoa::Buffer::new().format(*length).as_bytes())
                    });
                    received.advance(length);
                }
                Fields::Map(headers) => {
                    let head = received.split_to(length).freeze();
                    headers.clear();
                    for (name, range) in passed {
                        headers.append(
                            name,
                            HeaderValue::from_maybe_shared(head.slice(range))
                                .map_err(|_| httparse::Error::HeaderValue)?,
                        );
                    }
                    headers.extend(described.map(|length| (CONTENT_LENGTH, length.into())));
                }
            }
            let body = match framing.length {
                _ if describes_unsent_body || switches || status == StatusCode::NO_CONTENT => BodyDecoder::Length(0),
                Some(length) => BodyDecoder::Length(length),
                None if framing.chunked => BodyDecoder::ChunkSize,
                None => BodyDecoder::UntilClose,
            };
            let keep_alive = !framing.close && (is_http11 || framing.keep_alive) && body != BodyDecoder::UntilClose;
            return Ok(Some(ResponseHead { status, body, keep_alive }));
        }
    }

    fn sort_headers(
        &mut self,
        parsed: &[httparse::Header<'_>],
        head: &[u8],
        switches: bool,
    ) -> Result<Framing, ProtocolError> {
        let mut framing = Framing::default();
        self.fields.clear();
        for &httparse::Header { name, value } in parsed {
            let name = HeaderName::from_bytes(name.as_bytes()).map_err(|_| httparse::Error::HeaderName)?;
            if name == CONTENT_LENGTH {
                for item in tokens(value) {
                    let length = decimal(item).filter(|length| framing.length.is_none_or(|earlier| earlier == *length));
                    framing.length = Some(length.ok_or(ProtocolError::ContentLength)?);
                }
            } else if name == TRANSFER_ENCODING {
                if std::mem::replace(&mut framing.chunked, true) || !value.eq_ignore_ascii_case(b"chunked") {
                    return Err(ProtocolError::TransferEncoding);
                }
            } else if name == CONNECTION {
                for token in tokens(value) {
                    match token {
                        _ if token.eq_ignore_ascii_case(b"keep-alive") => framing.keep_alive = true,
                        _ if token.eq_ignore_ascii_case(b"close") => framing.close = true,
                        _ if token.eq_ignore_ascii_case(b"upgrade") => {}
                        _ => framing.listed.extend(HeaderName::from_bytes(token)),
                    }
                }
            } else if !is_hop_by_hop(&name) || (switches && name == UPGRADE) {
                let start = value.first().and_then(|first| head.element_offset(first)).unwrap_or(0);
                self.fields.push((name, start..start + value.len()));
            }
        }
        Ok(framing)
    }
}
