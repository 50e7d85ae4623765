//! The server's side: bytes to a request head, and a response head to bytes.

use std::mem::MaybeUninit;
use std::ops::Range;

use bytes::BytesMut;
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TE, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode, Uri, Version};

use super::{BodyDecoder, MAX_HEADERS, decimal, tokens};

const HTTP2_PREFACE_START: &[u8] = b"PRI * HTTP/2.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestError {
    Malformed,
    HeadTooLarge,
    /// Its body's end could be read in two ways (RFC 9112, 6.3).
    AmbiguousFraming,
    /// The client has begun HTTP/2.
    Http2,
}

/// What a request's head says about its connection and its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// `None` if it declares no body.
    pub body: Option<BodyDecoder>,
    pub keep_alive: bool,
    pub expects_continue: bool,
    pub takes_trailers: bool,
}

#[derive(Default)]
pub struct RequestParser {
    /// How much of an incomplete head was seen, so that a trickle is parsed once a line, not once a byte.
    seen: usize,
    /// Kept for its allocation.
    fields: Vec<(HeaderName, Range<usize>)>,
}

impl RequestParser {
    /// Takes a head off the front of `received`, and puts it in `head`, whose headers must be empty.
    pub fn parse(
        &mut self,
        received: &mut BytesMut,
        most_bytes: usize,
        head: &mut Parts,
    ) -> Result<Option<Terms>, RequestError> {
        let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut []);
        let status = match self.seen == 0 || received[self.seen..].contains(&b'\n') {
            true => parsed.parse_with_uninit_headers(received, &mut slots),
            false => Ok(httparse::Status::Partial),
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
        let place = |part: &[u8]| {
            part.first()
                .and_then(|first| received.element_offset(first))
                .map_or(0..0, |start| start..start + part.len())
        };
        let target = place(parsed.path.unwrap_or_default().as_bytes());
        head.method =
            Method::from_bytes(parsed.method.unwrap_or_default().as_bytes()).map_err(|_| RequestError::Malformed)?;
        head.version = if parsed.version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 };

        let is_http11 = head.version == Version::HTTP_11;
        let (mut terms, mut closes) =
            (Terms { body: None, keep_alive: is_http11, expects_continue: false, takes_trailers: false }, false);
        for &httparse::Header { name, value } in parsed.headers.iter() {
            let name = HeaderName::from_bytes(name.as_bytes()).map_err(|_| RequestError::Malformed)?;
            let has = |token: &[u8]| tokens(value).any(|found| found.eq_ignore_ascii_case(token));
            match name {
                CONTENT_LENGTH => {
                    let body = decimal(value)
                        .map(BodyDecoder::Length)
                        .filter(|body| terms.body.is_none_or(|earlier| earlier == *body));
                    terms.body = Some(body.ok_or(RequestError::AmbiguousFraming)?);
                }
                TRANSFER_ENCODING if terms.body.is_none() && is_http11 && value.eq_ignore_ascii_case(b"chunked") => {
                    terms.body = Some(BodyDecoder::ChunkSize)
                }
                TRANSFER_ENCODING => return Err(RequestError::AmbiguousFraming),
                CONNECTION => {
                    (closes, terms.keep_alive) = (closes || has(b"close"), terms.keep_alive || has(b"keep-alive"))
                }
                EXPECT => terms.expects_continue = is_http11 && has(b"100-continue"),
                TE => terms.takes_trailers |= has(b"trailers"),
                _ => {}
            }
            self.fields.push((name, place(value)));
        }
        terms.keep_alive &= !closes;

        let bytes = received.split_to(length).freeze();
        head.uri = Uri::from_maybe_shared(bytes.slice(target)).map_err(|_| RequestError::Malformed)?;
        for (name, range) in self.fields.drain(..) {
            head.headers
                .append(name, HeaderValue::from_maybe_shared(bytes.slice(range)).map_err(|_| RequestError::Malformed)?);
        }
        Ok(Some(terms))
    }
}

pub fn write_status_line(out: &mut Vec<u8>, status: StatusCode) {
    if status == StatusCode::OK {
        return out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
    }
    for part in ["HTTP/1.1 ", status.as_str(), " ", status.canonical_reason().unwrap_or_default(), "\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
}

/// Name and value come from parsed headers or from us, so neither holds a line break. The value is the parts, joined.
#[inline(always)]
pub fn write_field(out: &mut Vec<u8>, name: &str, parts: &[&[u8]]) {
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    parts.iter().for_each(|part| out.extend_from_slice(part));
    out.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pieces: &[&[u8]]) -> Result<Option<(Terms, String, usize)>, RequestError> {
        let (mut parser, mut received, mut head) =
            (RequestParser::default(), BytesMut::new(), http::Request::new(()).into_parts().0);
        for (index, piece) in pieces.iter().enumerate() {
            received.extend_from_slice(piece);
            if let Some(terms) = parser.parse(&mut received, 200, &mut head)? {
                return Ok(Some((terms, format!("{head:?}"), received.len() + pieces[index + 1..].concat().len())));
            }
        }
        Ok(None)
    }

    #[test]
    fn the_head_decides_the_framing_and_the_connection() {
        let terms = |version, lines: &str| {
            let text = format!("POST / HTTP/1.{version}\r\n{}\r\n\r\n", lines.replace('|', "\r\n"));
            parse(&[text.as_bytes()]).map(|found| found.map(|(terms, ..)| (terms.body, terms.keep_alive)))
        };
        assert_eq!(terms(1, "content-length: 5|Content-Length: 5"), Ok(Some((Some(BodyDecoder::Length(5)), true))));
        assert_eq!(
            terms(1, "Transfer-Encoding: Chunked|Connection: keep-alive, Close"),
            Ok(Some((Some(BodyDecoder::ChunkSize), false)))
        );
        assert_eq!(
            [terms(0, "a: b"), terms(0, "Connection: Keep-Alive")],
            [Ok(Some((None, false))), Ok(Some((None, true)))]
        );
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
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(2027), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_head_reads_the_same_however_it_is_cut(
            text in r"(\r\n)?(GET|POST|G T) (/a|\*|http://b/\?c|) HTTP/1\.[012]\r?\n((Host|Content-Length|Transfer-Encoding|x):? ?(1|chunked|é| |)\r?\n){0,4}\r?\n.{0,3}",
            size in 1..9usize,
        ) {
            let (whole, cut) = (parse(&[text.as_bytes()]), parse(&text.as_bytes().chunks(size).collect::<Vec<_>>()));
            assert_eq!(whole, cut);
        }
    }
}
