//! The codec against hyper: both must read the same message from the same bytes.

use std::convert::Infallible;
use std::sync::Mutex;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

#[derive(Debug, Default, PartialEq)]
struct Message {
    status: u16,
    headers: Vec<(String, Vec<u8>)>,
    body: Vec<u8>,
    trailers: Vec<(String, Vec<u8>)>,
}

/// Only the generated `x-` headers are compared, since hyper also reports the framing headers.
fn fields(map: &HeaderMap) -> Vec<(String, Vec<u8>)> {
    let own = map.iter().filter(|(name, _)| name.as_str().starts_with("x-"));
    own.map(|(name, value)| (name.to_string(), value.as_bytes().trim_ascii().to_vec())).collect()
}

#[derive(Debug, PartialEq)]
struct Reading {
    message: Message,
    left_over: usize,
    keep_alive: bool,
}

/// Reads `wire` with the codec, in reads whose sizes go round `cuts`.
fn ours(wire: &[u8], cuts: &[usize], is_head: bool) -> Result<Reading, ProtocolError> {
    let asked = if is_head { Asked::Head } else { Asked::Ordinary };
    let mut received = BytesMut::new();
    let mut sent = 0;
    let mut cuts = cuts.iter().cycle();
    let mut receive = |received: &mut BytesMut| {
        let piece = &wire[sent..wire.len().min(sent + cuts.next().unwrap())];
        sent += piece.len();
        received.extend_from_slice(piece);
        !piece.is_empty()
    };
    let mut parser = HeadParser::default();
    let mut headers = HeaderMap::new();
    let ResponseHead { status, mut body, keep_alive } = loop {
        if !receive(&mut received) {
            return Err(ProtocolError::Truncated);
        }
        if let Some(head) = parser.parse(&mut received, asked, Fields::Map(&mut headers))? {
            break head;
        }
    };
    let mut message = Message { status: status.as_u16(), headers: fields(&headers), ..Message::default() };
    message.body.extend(body.take_whole(&mut received).unwrap_or_default());
    loop {
        match body.decode(&mut received)? {
            Decoded::Data(data) => message.body.extend(data),
            Decoded::Trailers(trailers) => message.trailers = fields(&trailers),
            Decoded::NeedMore if receive(&mut received) => {}
            Decoded::NeedMore => body.close()?,
            Decoded::End => break,
        }
    }
    while receive(&mut received) {}
    Ok(Reading { message, left_over: received.len(), keep_alive })
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn hypers(wire: &[u8], is_head: bool) -> Option<Message> {
    let wire = wire.to_vec();
    block_on(async {
        let (client, mut app) = tokio::io::duplex(1 << 20);
        tokio::spawn(async move {
            app.read_u8().await.unwrap();
            app.write_all(&wire).await.unwrap();
        });
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(client)).await.unwrap();
        tokio::spawn(connection);
        let request =
            Request::builder().method(if is_head { Method::HEAD } else { Method::GET }).body(Empty::<Bytes>::new());
        let (head, body) = sender.send_request(request.unwrap()).await.ok()?.into_parts();
        let body = body.collect().await.ok()?;
        let trailers = body.trailers().map(fields).unwrap_or_default();
        Some(Message {
            status: head.status.as_u16(),
            headers: fields(&head.headers),
            body: body.to_bytes().to_vec(),
            trailers,
        })
    })
}

fn pieces() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let byte = prop_oneof![any::<u8>(), select(&b"\r\n0"[..])];
    prop::collection::vec(prop::collection::vec(byte, 1..40), 0..5)
}

prop_compose! {
    /// A valid response in any framing, and whether it answers HEAD.
    fn response()(
        is_head in prop::bool::weighted(0.15),
        interim in select(&["", "", "HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 103 Early Hints\r\nx-hint: 1\r\n\r\n"][..]),
        status in select(&["200 OK", "200 OK", "200", "204 No Content", "304 Not Modified", "404 Nope", "599 "][..]),
        headers in "([xX]-[a-c]: ?[ -~]{0,12}\r\n){0,4}(Connection: (close|keep-alive|Keep-Alive)\r\n)?",
        framing in 0..7,
        pieces in pieces(),
        extension in select(&["", "", ";a=b", " ;q=\"x\""][..]),
        trailers in "(x-t[ab]: [a-z]{0,5}\r\n){0,2}",
    ) -> (Vec<u8>, bool) {
        let mut body = pieces.concat();
        let mut minor = 1;
        let length = body.len();
        let declared = match framing {
            0 => format!("Content-Length: {length}\r\n"),
            1 => format!("content-length: {length}\r\nContent-Length: 0{length}, {length}\r\n"),
            2 => { minor = 0; format!("Content-Length: {length}\r\n") }
            3 => { minor = length % 2; String::new() }
            _ => {
                let chunk = |piece: &Vec<u8>| [format!("{:02X}{extension}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat();
                body = pieces.iter().flat_map(chunk).chain(format!("0{extension}\r\n{trailers}\r\n").bytes()).collect();
                "Transfer-Encoding: Chunked\r\n".into()
            }
        };
        if is_head || status.starts_with("204") || status.starts_with("304") {
            body.clear();
        }
        ([format!("{interim}HTTP/1.{minor} {status}\r\n{headers}{declared}\r\n").into_bytes(), body].concat(), is_head)
    }
}

fn cuts() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1..4usize, 1..200usize], 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn valid_responses_read_as_hyper_reads_them((wire, is_head) in response(), cuts in cuts()) {
        let Reading { message, left_over, .. } = ours(&wire, &cuts, is_head)?;
        prop_assert_eq!(Some(message), hypers(&wire, is_head));
        prop_assert_eq!(left_over, 0);
    }

    #[test]
    fn a_kept_connection_stops_exactly_at_the_next_message((wire, is_head) in response(), cuts in cuts()) {
        let Reading { message, keep_alive, .. } = ours(&wire, &cuts, is_head)?;
        if keep_alive {
            let with_more = ours(&[&wire[..], b"HTTP"].concat(), &cuts, is_head)?;
            prop_assert_eq!(with_more, Reading { message, left_over: 4, keep_alive });
        }
    }

    #[test]
    fn a_cut_off_response_is_whole_only_where_hyper_agrees((wire, is_head) in response(), cuts in cuts(), end in any::<Index>()) {
        let wire = &wire[..end.index(wire.len())];
        prop_assert_eq!(ours(wire, &cuts, is_head).ok().map(|reading| reading.message), hypers(wire, is_head));
    }

    #[test]
    fn damage_is_refused_or_read_as_hyper_reads_it(
        (mut wire, is_head) in response(),
        cuts in cuts(),
        damage in prop::collection::vec((any::<Index>(), prop::option::of(select(&b"\r\n \t:;,+-0f\0"[..]))), 1..3),
    ) {
        for (at, byte) in damage {
            let at = at.index(wire.len());
            if let Some(byte) = byte {
                wire.insert(at, byte);
            } else {
                wire.remove(at);
            }
        }
        let read = ours(&wire, &cuts, is_head).ok();
        prop_assert_eq!(&read, &ours(&wire, &[wire.len()], is_head).ok(), "the split changed the result");
        if let Some(Reading { message, .. }) = read {
            prop_assert_eq!(Some(message), hypers(&wire, is_head), "{:?}", Bytes::from(wire));
        }
    }

    #[test]
    fn hyper_reads_the_requests_that_we_write(
        mut pieces in pieces(),
        chunked in any::<bool>(),
        ends_with_data in any::<bool>(),
    ) {
        let mut wire = Vec::new();
        let body = pieces.concat();
        let mut head = RequestHead::begin(&mut wire, &Method::PUT, "?a=b");
        head.header("x-a", b"1");
        head.finish(if chunked { BodyLength::Unknown } else { BodyLength::Known(body.len() as u64) });
        if !ends_with_data || pieces.is_empty() {
            pieces.push(Vec::new());
        }
        for (index, piece) in pieces.iter().enumerate() {
            let suffix = if chunked { frame_chunk(&mut wire, piece.len(), index + 1 == pieces.len()) } else { b"" };
            wire.extend([piece, suffix].concat());
        }

        let seen = Mutex::new(Vec::new());
        block_on(async {
            let (mut client, app) = tokio::io::duplex(1 << 20);
            client.write_all(&wire.repeat(2)).await.unwrap();
            client.shutdown().await.unwrap();
            let record = hyper::service::service_fn(async |request: Request<Incoming>| {
                let (head, body) = request.into_parts();
                let body = body.collect().await.unwrap().to_bytes();
                seen.lock().unwrap().push((head.uri.to_string(), fields(&head.headers).len(), body.to_vec()));
                Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new()))
            });
            let mut server = hyper::server::conn::http1::Builder::new();
            server.half_close(true).serve_connection(TokioIo::new(app), record).await.unwrap();
        });
        prop_assert_eq!(seen.into_inner().unwrap(), vec![("/?a=b".to_owned(), 1, body); 2]);
    }
}

#[test]
fn ambiguous_framing_is_refused() {
    use ProtocolError::*;
    let chunked = "Transfer-Encoding: chunked\r\n";
    let cases = [
        (format!("{chunked}Content-Length: 3\r\n\r\n"), TransferEncoding),
        (format!("{chunked}{chunked}\r\n"), TransferEncoding),
        ("Transfer-Encoding: gzip, chunked\r\n\r\n".into(), TransferEncoding),
        ("Content-Length: 1\r\nContent-Length: 2\r\n\r\n".into(), ContentLength),
        ("Content-Length: +1\r\n\r\n".into(), ContentLength),
        (format!("{chunked}\r\n\r\n\r\n"), Chunk),
        (format!("{chunked}\r\n1\nx\r\n"), Chunk),
        (format!("{chunked}\r\n1\r\nxy\r\n"), Chunk),
        (format!("x-big: {}", "x".repeat(MAX_HEAD_BYTES)), HeadTooLarge),
    ];
    for (rest, error) in cases {
        assert_eq!(ours(format!("HTTP/1.1 200 OK\r\n{rest}").as_bytes(), &[999], false), Err(error), "{rest:.80}");
    }
}

#[test]
fn a_connection_is_kept_only_if_the_app_means_it() {
    let cases = [
        ("1.1", "", true),
        ("1.1", "Connection: x, Close\r\n", false),
        ("1.0", "", false),
        ("1.0", "Connection: Keep-Alive\r\n", true),
    ];
    for (version, header, kept) in cases {
        let wire = format!("HTTP/{version} 200 OK\r\n{header}Content-Length: 0\r\n\r\n");
        assert_eq!(ours(wire.as_bytes(), &[99], false).unwrap().keep_alive, kept, "{wire}");
    }
}

#[test]
fn the_http2_preface_is_known_wherever_it_is_split() {
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    for size in 1..=preface.len() {
        let mut parser = RequestParser::default();
        let mut received = BytesMut::new();
        let (mut head, ()) = Request::new(()).into_parts();
        let error = preface.chunks(size).find_map(|piece| {
            received.extend_from_slice(piece);
            parser.parse(&mut received, 1024, &mut head).err()
        });
        assert_eq!(error, Some(RequestError::Http2), "in reads of {size}");
    }
}
