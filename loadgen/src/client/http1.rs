//! HTTP/1.1 on the lean codec: hyper's client would cost a quarter of the throughput.

use std::pin::pin;
use std::task::{Context, Waker};

use bytes::BytesMut;
use http::HeaderMap;
use idlewake_http1::{Asked, BodyLength, Decoded, Fields, HeadParser, RequestHead, ResponseHead};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::answer::{Answer, ErrorKind, Exchanged};
use super::call::Call;
use super::stream::Stream;

const HEAD_READ_SIZE: usize = 8 * 1024;
const BODY_READ_SIZE: usize = 64 * 1024;

pub(super) fn encode(call: &Call) -> Vec<u8> {
    let uri = call.target.uri();
    let target = uri.path_and_query().map_or("/", |target| target.as_str());
    let host = uri.authority().map_or("", |authority| authority.as_str());
    let mut bytes = Vec::new();
    let mut head = RequestHead::begin(&mut bytes, &call.method, target);
    head.header("host", host.as_bytes());
    for (name, value) in &call.headers {
        head.header(name.as_str(), value.as_bytes());
    }
    let has_body = !call.body.is_empty() || !call.method.is_safe();
    head.finish(if has_body { BodyLength::Known(call.body.len() as u64) } else { BodyLength::Absent });
    bytes.extend_from_slice(&call.body);
    bytes
}

pub(crate) struct Connection {
    stream: Box<dyn Stream>,
    reader: ResponseReader,
}

impl Connection {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, reader: ResponseReader::default() }
    }

    /// Whether the server has neither closed the connection nor sent anything unasked.
    pub(super) fn is_quiet(&mut self) -> bool {
        let mut byte = [0];
        let read = pin!(self.stream.read(&mut byte));
        read.poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    pub(super) async fn exchange(&mut self, request: &[u8], asked: Asked) -> Result<Exchanged, ErrorKind> {
        let written = self.stream.write(request).await.map_err(|_| ErrorKind::Closed)?;
        let rest = &request[written..];
        if rest.is_empty() {
            self.stream.flush().await.map_err(|_| ErrorKind::Closed)?;
            return self.reader.read(&mut self.stream, asked).await;
        }
        // A server may answer, or echo, before it has read a large body. So the rest is written during the read.
        let (mut incoming, mut outgoing) = tokio::io::split(&mut self.stream);
        let mut all_written = false;
        let upload = async {
            all_written = outgoing.write_all(rest).await.is_ok() && outgoing.flush().await.is_ok();
            std::future::pending().await
        };
        let Exchanged { answer, is_reusable } = tokio::select! {
            biased;
            never = upload => never,
            result = self.reader.read(&mut incoming, asked) => result,
        }?;
        Ok(Exchanged { answer, is_reusable: is_reusable && all_written })
    }
}

/// The buffers for reading responses, which a connection keeps from one request to the next.
#[derive(Default)]
struct ResponseReader {
    received: BytesMut,
    parser: HeadParser,
    headers: HeaderMap,
}

impl ResponseReader {
    async fn read(&mut self, stream: &mut (impl AsyncRead + Unpin), asked: Asked) -> Result<Exchanged, ErrorKind> {
        let mut has_begun = false;
        let ResponseHead { status, mut body, keep_alive } = loop {
            if !self.receive(stream, HEAD_READ_SIZE).await {
                return Err(if has_begun { ErrorKind::Truncated } else { ErrorKind::Closed });
            }
            has_begun = true;
            let parsed = self.parser.parse(&mut self.received, asked, Fields::Map(&mut self.headers));
            if let Some(head) = parsed.map_err(|_| ErrorKind::Protocol)? {
                break head;
            }
        };
        let mut answer = Answer::begin(status, &self.headers);
        // The headers share the read buffer, which can be reused only once they are gone.
        self.headers.clear();
        loop {
            match body.decode(&mut self.received).map_err(|_| ErrorKind::Protocol)? {
                Decoded::Data(data) => answer.bytes += data.len() as u64,
                Decoded::Trailers(_) => {}
                Decoded::NeedMore => {
                    if !self.receive(stream, BODY_READ_SIZE).await {
                        body.close().map_err(|_| ErrorKind::Truncated)?;
                    }
                }
                Decoded::End => return Ok(Exchanged { answer, is_reusable: keep_alive && self.received.is_empty() }),
            }
        }
    }

    /// Returns `false` when the stream has ended.
    async fn receive(&mut self, stream: &mut (impl AsyncRead + Unpin), size: usize) -> bool {
        self.received.reserve(size);
        stream.read_buf(&mut self.received).await.is_ok_and(|count| count > 0)
    }
}
