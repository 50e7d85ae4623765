//! HTTP/1.1 on the lean codec: hyper's client would cost a quarter of our throughput.

use std::pin::pin;
use std::task::{Context, Waker};

use bytes::BytesMut;
use http::HeaderMap;
use idlewake_http1::{Asked, BodyLength, Decoded, Fields, HeadParser, RequestHead, ResponseHead};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Answer, Call, ErrorKind, Stream};

const HEAD_READ_SIZE: usize = 8 * 1024;
const BODY_READ_SIZE: usize = 64 * 1024;

pub(super) fn encode(call: &Call) -> Vec<u8> {
    let (mut bytes, uri) = (Vec::new(), call.target.uri());
    let mut head =
        RequestHead::begin(&mut bytes, &call.method, uri.path_and_query().map_or("/", |target| target.as_str()));
    head.header("host", uri.authority().map_or("", |authority| authority.as_str()).as_bytes());
    call.headers.iter().for_each(|(name, value)| head.header(name.as_str(), value.as_bytes()));
    head.finish(if call.body.is_empty() && call.method.is_safe() {
        BodyLength::Absent
    } else {
        BodyLength::Known(call.body.len() as u64)
    });
    bytes.extend_from_slice(&call.body);
    bytes
}

pub(crate) struct Connection {
    stream: Box<dyn Stream>,
    received: BytesMut,
    parser: HeadParser,
    headers: HeaderMap,
}

impl Connection {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, received: BytesMut::new(), parser: HeadParser::default(), headers: HeaderMap::new() }
    }

    /// Whether the server has neither closed it nor sent anything unasked.
    pub(super) fn is_quiet(&mut self) -> bool {
        pin!(self.stream.read(&mut [0])).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// Also returns whether the connection can be used again.
    pub(super) async fn exchange(&mut self, request: &[u8], asked: Asked) -> Result<(Answer, bool), ErrorKind> {
        let (mut reader, mut writer) = (Reader { began: false, received: &mut self.received }, request);
        let written = self.stream.write(writer).await.map_err(|_| ErrorKind::Closed)?;
        writer = &writer[written..];
        if writer.is_empty() {
            self.stream.flush().await.map_err(|_| ErrorKind::Closed)?;
            return reader.response(&mut self.stream, &mut self.parser, &mut self.headers, asked).await;
        }
        // A server may answer, or echo, before it has read a large body.
        let (mut incoming, mut outgoing) = tokio::io::split(&mut self.stream);
        let mut all_written = false;
        let upload = async {
            all_written = outgoing.write_all(writer).await.is_ok() && outgoing.flush().await.is_ok();
            std::future::pending().await
        };
        let (answer, reusable) = tokio::select! {
            biased;
            never = upload => never,
            result = reader.response(&mut incoming, &mut self.parser, &mut self.headers, asked) => result,
        }?;
        Ok((answer, reusable && all_written))
    }
}

struct Reader<'a> {
    received: &'a mut BytesMut,
    began: bool,
}

impl Reader<'_> {
    async fn response(
        &mut self,
        stream: &mut (impl AsyncReadExt + Unpin),
        parser: &mut HeadParser,
        headers: &mut HeaderMap,
        asked: Asked,
    ) -> Result<(Answer, bool), ErrorKind> {
        let ResponseHead { status, mut body, keep_alive } = loop {
            if !self.receive(stream, HEAD_READ_SIZE).await {
                return Err(if self.began { ErrorKind::Truncated } else { ErrorKind::Closed });
            }
            if let Some(head) =
                parser.parse(self.received, asked, Fields::Map(headers)).map_err(|_| ErrorKind::Protocol)?
            {
                break head;
            }
        };
        let mut answer = Answer::begin(status, headers);
        // They share the read buffer, which can be reused only once they are gone.
        headers.clear();
        loop {
            match body.decode(self.received).map_err(|_| ErrorKind::Protocol)? {
                Decoded::Data(data) => answer.bytes += data.len() as u64,
                Decoded::Trailers(_) => {}
                Decoded::NeedMore if self.receive(stream, BODY_READ_SIZE).await => {}
                Decoded::NeedMore => body.close().map_err(|_| ErrorKind::Truncated)?,
                Decoded::End => return Ok((answer, keep_alive && self.received.is_empty())),
            }
        }
    }

    /// `false` when the stream has ended.
    async fn receive(&mut self, stream: &mut (impl AsyncReadExt + Unpin), size: usize) -> bool {
        self.received.reserve(size);
        let more = stream.read_buf(self.received).await.is_ok_and(|count| count > 0);
        self.began |= more;
        more
    }
}
