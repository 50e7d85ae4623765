//! The server's side: bytes to a request head, and a response head to bytes.

use std::mem::MaybeUninit;
use std::ops::Range;

use bytes::BytesMut;
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TE, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode, Version};

use crate::syntax::{decimal, may_be_complete, range_in, tokens};
use crate::{BodyDecoder, MAX_HEADERS};

const HTTP2_PREFACE_START: &[u8] = b"PRI * HTTP/2.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestError {
    Malformed,
    HeadTooLarge,
    /// The body's end could be read in two ways (RFC 9112, 6.3).
    AmbiguousFraming,
    /// The client has begun HTTP/2.
    Http2,
}

/// What a request's head says about its connection and its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// This is `None` if the head declares no body.
    pub body: Option<BodyDecoder>,
    pub keep_alive: bool,
    pub expects_continue: bool,
    pub takes_trailers: bool,
}

#[derive(Default)]
pub struct RequestParser {
    /// How many bytes of an incomplete head have been parsed.
    seen: usize,
    /// The headers, and where their values lie. The list is kept for its allocation.
    fields: Vec<(HeaderName, Range<usize>)>,
}

impl RequestParser {
    /// Takes a head off the front of `received`, and puts it in `head`, whose headers and extensions must be empty.
    pub fn parse(
        &mut self,
        received: &mut BytesMut,
        most_bytes: usize,
        head: &mut Parts,
    ) -> Result<Option<Terms>, RequestError> {
        let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut []);
        let status = if may_be_complete(received, self.seen) {
            parsed.parse_with_uninit_headers(received, &mut slots)
        } else {
            Ok(httparse::Status::Partial)
        };
        let length = match status {
            Ok(httparse::Status::Complete(length)) if length <= most_bytes => length,
            Ok(httparse::Status::Partial) if received.len() <= most_bytes => {
                self.seen = received.len();
                return Ok(None);
            }
            Ok(_) | Err(httparse::Error::TooManyHeaders) => return Err(RequestError::HeadTooLarge),
            Err(_) if received.starts_with(HTTP2_PREFACE_START) => return Err(RequestError::Http2),
            // httparse refuses the version at its first digit, and the rest may be in the next read.
            Err(_) if HTTP2_PREFACE_START.starts_with(received) => return Ok(None),
            Err(_) => return Err(RequestError::Malformed),
        };
        self.seen = 0;
        let target = range_in(received, parsed.path.unwrap_or_default().as_bytes());
        let method = parsed.method.unwrap_or_default();
        head.method = Method::from_bytes(method.as_bytes()).map_err(|_| RequestError::Malformed)?;
        let is_http11 = parsed.version == Some(1);
        head.version = if is_http11 { Version::HTTP_11 } else { Version::HTTP_10 };
        let terms = self.read_headers(parsed.headers, received, is_http11)?;

        let bytes = received.split_to(length).freeze();
        crate::target::read(&bytes, target, head).ok_or(RequestError::Malformed)?;
        for (name, range) in self.fields.drain(..) {
            let value = HeaderValue::from_maybe_shared(bytes.slice(range)).map_err(|_| RequestError::Malformed)?;
            head.headers.append(name, value);
        }
        Ok(Some(terms))
    }

    /// Notes every header in `self.fields`, and returns what they say about the connection and the body.
    fn read_headers(
        &mut self,
        parsed: &[httparse::Header<'_>],
        head: &[u8],
        is_http11: bool,
    ) -> Result<Terms, RequestError> {
        let mut terms = Terms { body: None, keep_alive: is_http11, expects_continue: false, takes_trailers: false };
        let mut closes = false;
        for &httparse::Header { name, value } in parsed {
            let name = HeaderName::from_bytes(name.as_bytes()).map_err(|_| RequestError::Malformed)?;
            let has = |token: &[u8]| tokens(value).any(|found| found.eq_ignore_ascii_case(token));
            match name {
                CONTENT_LENGTH => {
                    let body = BodyDecoder::Length(decimal(value).ok_or(RequestError::AmbiguousFraming)?);
                    if terms.body.is_some_and(|earlier| earlier != body) {
                        return Err(RequestError::AmbiguousFraming);
                    }
                    terms.body = Some(body);
                }
                TRANSFER_ENCODING => {
                    if terms.body.is_some() || !is_http11 || !value.eq_ignore_ascii_case(b"chunked") {
                        return Err(RequestError::AmbiguousFraming);
                    }
                    terms.body = Some(BodyDecoder::ChunkSize);
                }
                CONNECTION if has(b"close") => closes = true,
                CONNECTION if !terms.keep_alive => terms.keep_alive = has(b"keep-alive"),
                EXPECT => terms.expects_continue = is_http11 && has(b"100-continue"),
                TE if has(b"trailers") => terms.takes_trailers = true,
                _ => {}
            }
            self.fields.push((name, range_in(head, value)));
        }
        if closes {
            terms.keep_alive = false;
        }
        Ok(terms)
    }
}

pub fn write_status_line(out: &mut Vec<u8>, status: StatusCode) {
    if status == StatusCode::OK {
        out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
        return;
    }
    for part in ["HTTP/1.1 ", status.as_str(), " ", status.canonical_reason().unwrap_or_default(), "\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[derive(Debug, PartialEq)]
    struct Parsed {
        terms: Terms,
        head: String,
        bytes_left: usize,
    }

    fn parse(pieces: &[&[u8]]) -> Result<Option<Parsed>, RequestError> {
        let mut parser = RequestParser::default();
        let mut received = BytesMut::new();
        let (mut head, ()) = http::Request::new(()).into_parts();
        for (index, piece) in pieces.iter().enumerate() {
            received.extend_from_slice(piece);
            if let Some(terms) = parser.parse(&mut received, 200, &mut head)? {
                let bytes_left = received.len() + pieces[index + 1..].concat().len();
                return Ok(Some(Parsed { terms, head: format!("{head:?}"), bytes_left }));
            }
        }
        Ok(None)
    }

    /// A `|` in `lines` stands for a line break.
    fn terms(minor_version: u8, lines: &str) -> Result<Terms, RequestError> {
        let text = format!("POST / HTTP/1.{minor_version}\r\n{}\r\n\r\n", lines.replace('|', "\r\n"));
        Ok(parse(&[text.as_bytes()])?.unwrap().terms)
    }

    #[test]
    fn the_head_decides_the_framing_and_the_connection() {
        let cases = [
            (1, "content-length: 5|Content-Length: 5", Some(BodyDecoder::Length(5)), true),
            (1, "Transfer-Encoding: Chunked|Connection: keep-alive, Close", Some(BodyDecoder::ChunkSize), false),
            (1, "Connection: close|Connection: keep-alive", None, false),
            (0, "a: b", None, false),
            (0, "Connection: Keep-Alive", None, true),
        ];
        for (minor_version, lines, body, keep_alive) in cases {
            let terms = terms(minor_version, lines).unwrap();
            assert_eq!(terms.body, body, "{lines}");
            assert_eq!(terms.keep_alive, keep_alive, "{lines}");
        }
    }

    #[test]
    fn ambiguous_and_malformed_heads_are_refused() {
        for lines in [
            "Content-Length: 1|Transfer-Encoding: chunked",
            "Transfer-Encoding: chunked|Content-Length: 0",
            "Content-Length: 1, 1",
            "Content-Length: 0x1",
            "Content-Length:",
            "Transfer-Encoding: identity",
        ] {
            assert_eq!(terms(1, lines), Err(RequestError::AmbiguousFraming), "{lines}");
        }
        assert_eq!(terms(0, "Transfer-Encoding: chunked"), Err(RequestError::AmbiguousFraming));
        for lines in ["a: b| folded", "a : b", "a: b\rc", "a: \0", ": b"] {
            assert_eq!(terms(1, lines), Err(RequestError::Malformed), "{lines}");
        }
    }

    proptest::proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_head_reads_the_same_however_it_is_cut(
            text in r"(\r\n)?(GET|POST|G T) (/a|\*|http://b/\?c|) HTTP/1\.[012]\r?\n((Host|Content-Length|Transfer-Encoding|x):? ?(1|chunked|é| |)\r?\n){0,4}\r?\n.{0,3}",
            size in 1..9usize,
        ) {
            let pieces: Vec<_> = text.as_bytes().chunks(size).collect();
            assert_eq!(parse(&[text.as_bytes()]), parse(&pieces));
        }
    }
}
