//! Reads a connection's messages with the codec, as the proxy does.

use bytes::BytesMut;
use http::{HeaderMap, Request, StatusCode};
use idlewake_http1::{Asked, BodyDecoder, Decoded, Fields, HeadParser, RequestError, RequestParser};

const MOST_HEAD_BYTES: usize = 64 * 1024;

#[derive(Debug, Default, PartialEq)]
pub struct Message {
    /// The method and target, or the status.
    pub start: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub trailers: HeaderMap,
}

pub struct Connection<'a> {
    unread: &'a [u8],
    read_sizes: std::iter::Cycle<std::slice::Iter<'a, usize>>,
    received: BytesMut,
}

impl<'a> Connection<'a> {
    pub fn new(wire: &'a [u8], read_sizes: &'a [usize]) -> Self {
        Self { unread: wire, read_sizes: read_sizes.iter().cycle(), received: BytesMut::new() }
    }

    /// Returns the whole requests, and the error in the head that ended them, if there is one.
    pub fn requests(mut self) -> (Vec<Message>, Option<RequestError>) {
        let mut parser = RequestParser::default();
        let mut requests = Vec::new();
        loop {
            let (mut head, ()) = Request::new(()).into_parts();
            let terms = match parser.parse(&mut self.received, MOST_HEAD_BYTES, &mut head) {
                Ok(Some(terms)) => terms,
                Ok(None) if self.receive() => continue,
                Ok(None) => return (requests, None),
                Err(error) => return (requests, Some(error)),
            };
            let start = format!("{} {}", head.method, head.uri);
            let Some(request) = self.finish(start, head.headers, terms.body.unwrap_or(BodyDecoder::Length(0))) else {
                return (requests, None);
            };
            requests.push(request);
            if !terms.keep_alive {
                return (requests, None);
            }
        }
    }

    pub fn responses(mut self, asked: Asked) -> Vec<Message> {
        let mut parser = HeadParser::default();
        let mut responses = Vec::new();
        loop {
            let mut headers = HeaderMap::new();
            let head = match parser.parse(&mut self.received, asked, Fields::Map(&mut headers)) {
                Ok(Some(head)) => head,
                Ok(None) if self.receive() => continue,
                Ok(None) | Err(_) => return responses,
            };
            let Some(response) = self.finish(head.status.as_str().to_owned(), headers, head.body) else {
                return responses;
            };
            responses.push(response);
            if !head.keep_alive || head.status == StatusCode::SWITCHING_PROTOCOLS {
                return responses;
            }
        }
    }

    /// Reads the body. Returns `None` if it is malformed or cut off.
    fn finish(&mut self, start: String, headers: HeaderMap, mut body: BodyDecoder) -> Option<Message> {
        let mut message = Message { start, headers, ..Message::default() };
        message.body.extend(body.take_whole(&mut self.received).unwrap_or_default());
        loop {
            match body.decode(&mut self.received).ok()? {
                Decoded::Data(data) => message.body.extend(data),
                Decoded::Trailers(trailers) => message.trailers = trailers,
                Decoded::NeedMore if self.receive() => {}
                Decoded::NeedMore => body.close().ok()?,
                Decoded::End => return Some(message),
            }
        }
    }

    /// Returns false at the end of the stream.
    fn receive(&mut self) -> bool {
        let size = self.unread.len().min(*self.read_sizes.next().unwrap());
        let (piece, rest) = self.unread.split_at(size);
        self.received.extend_from_slice(piece);
        self.unread = rest;
        size > 0
    }
}
