//! The fuzz target: what must hold for any bytes on a connection.

#![no_main]

mod codec;
mod peer;

use codec::{Connection, Message};
use http::{Method, StatusCode};
use idlewake_http1::{Asked, BodyLength, RequestError, RequestHead, frame_chunk, is_hop_by_hop};
use idlewake_http1::{write_field, write_status_line};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const ONE_READ: &[usize] = &[usize::MAX];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choices, wire)) = input.split_first_chunk::<4>() else { return };
    let read_sizes = choices.map(|choice| usize::from(choice % 47) + 1);
    check_requests(wire, &read_sizes);
    for asked in [Asked::Ordinary, Asked::Head, Asked::Upgrade] {
        check_responses(wire, &read_sizes, asked);
    }
});

fn check_requests(wire: &[u8], read_sizes: &[usize]) {
    let (requests, _) = Connection::new(wire, ONE_READ).requests();
    let (split, error) = Connection::new(wire, read_sizes).requests();
    assert_eq!(requests, split, "the split changed the requests");
    if wire.starts_with(HTTP2_PREFACE) {
        assert_eq!(error, Some(RequestError::Http2), "the split hid the HTTP/2 preface");
    }
    let Some(request) = requests.first() else { return };
    let (method, target) = request.start.split_once(' ').unwrap();
    // What follows a CONNECT is a tunnel to hyper, and not a body.
    if method != "CONNECT"
        && let Some(hypers) = peer::request(wire)
    {
        assert_eq!((request.start.clone(), request.body.clone()), hypers, "hyper reads another request");
    }

    let mut written = Vec::new();
    let mut head = RequestHead::begin(&mut written, &method.parse::<Method>().unwrap(), target);
    for (name, value) in &passed_on(request) {
        head.header(name.as_str(), value.as_bytes());
    }
    head.finish(BodyLength::Unknown);
    write_chunked(&mut written, &request.body);
    let (again, _) = Connection::new(&written, ONE_READ).requests();
    assert_read_back(request, &again);
}

fn check_responses(wire: &[u8], read_sizes: &[usize], asked: Asked) {
    let responses = Connection::new(wire, ONE_READ).responses(asked);
    assert_eq!(responses, Connection::new(wire, read_sizes).responses(asked), "the split changed the responses");
    let Some(response) = responses.first() else { return };
    if asked == Asked::Upgrade {
        return;
    }
    if let Some(hypers) = peer::response(wire, asked) {
        assert_eq!((response.start.clone(), response.body.clone()), hypers, "hyper reads another response");
    }

    let mut written = Vec::new();
    write_status_line(&mut written, response.start.parse::<StatusCode>().unwrap());
    for (name, value) in &passed_on(response) {
        write_field(&mut written, name.as_str(), &[value.as_bytes()]);
    }
    written.extend_from_slice(b"transfer-encoding: chunked\r\n\r\n");
    write_chunked(&mut written, &response.body);
    assert_read_back(response, &Connection::new(&written, ONE_READ).responses(asked));
}

fn passed_on(message: &Message) -> http::HeaderMap {
    let kept = message.headers.iter().filter(|(name, _)| !is_hop_by_hop(name) && *name != "content-length");
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn write_chunked(out: &mut Vec<u8>, body: &[u8]) {
    let suffix = frame_chunk(out, body.len(), true);
    out.extend_from_slice(body);
    out.extend_from_slice(suffix);
}

fn assert_read_back(original: &Message, again: &[Message]) {
    // The framing header that was added can take a head past the limit on its number of headers.
    if original.headers.len() >= 256 {
        return;
    }
    let [again] = again else { panic!("{original:?} was read back as {again:?}") };
    assert_eq!(original.start, again.start);
    assert_eq!(passed_on(original), passed_on(again));
    assert_eq!(original.body, again.body);
}
