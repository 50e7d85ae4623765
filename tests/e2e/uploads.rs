use std::io::Write;

use crate::harness::*;

const EXPECTING: [&str; 2] = ["Expect: 100-continue", "Content-Length: 4"];

#[test]
fn a_client_that_expects_100_gets_one_whether_the_app_sends_it_or_not() {
    let proxy = Proxy::app("--boot 100", "");
    for target in ["PUT /body?continue", "PUT /body"] {
        let mut client = proxy.connect();
        assert_eq!(client.send(target, &EXPECTING).head().status, 100);
        assert_eq!(client.write("body").reply().ok().text(), "body");
    }
}

#[test]
fn a_refusal_comes_before_any_100() {
    let proxy = Proxy::app("", "max_body_size: 1KB");
    let large = proxy.connect().send("PUT /", &["Expect: 100-continue", "Content-Length: 1025"]).reply();
    assert_eq!((large.refusal(), proxy.noted("booting")), ((413, "body_too_large"), 0));
    // On a stalled machine the app may miss its moment, and the client is then rightly told to go on.
    eventually("the 401 comes first", || proxy.connect().send("PUT /?early=401", &EXPECTING).head().status == 401);
    let chunk = format!("400\r\n{}\r\n", "x".repeat(1024));
    let unannounced = proxy.connect().send("PUT /", &["Transfer-Encoding: chunked"]).write(chunk.repeat(2)).reply();
    assert_eq!(unannounced.refusal(), (413, "body_too_large"));
}

#[test]
fn an_early_answer_reaches_a_client_that_is_still_uploading() {
    let proxy = Proxy::app("", "max_concurrent_requests: 1");
    for target in ["POST /?early=413", "POST /?early=413&gate=never"] {
        let mut client = proxy.connect();
        // Like many clients, it reads nothing until it has written everything.
        client.send(target, &["Content-Length: 50000000"]).socket().write_all(&vec![0; 50_000_000]).unwrap();
        assert_eq!(client.reply().status, 413);
        assert!(proxy.connect().post("/body", b"next").ok().text() == "next");
    }
}

#[test]
fn each_piece_of_a_stream_arrives_at_once_whatever_its_type() {
    for yaml in ["", "compress: true"] {
        let proxy = Proxy::app("", yaml);
        for kind in ["text/event-stream;+charset=utf-8", "text/html"] {
            let mut client = proxy.connect();
            let reply = client
                .send(
                    &format!("GET /?stream=1&end_gate=never&headers=Content-Type:+{kind}"),
                    &["Accept-Encoding: gzip"],
                )
                .head()
                .ok();
            let mut piece = client.chunk().unwrap().unwrap();
            if reply.header("content-encoding").is_some() {
                let mut decoder = flate2::write::GzDecoder::new(Vec::new());
                decoder.write_all(&piece).and_then(|()| decoder.flush()).unwrap();
                piece = decoder.get_ref().clone();
            }
            assert_eq!((&piece[..], reply.header("content-encoding").is_some()), (&b"tick\n"[..], !yaml.is_empty()));
        }
        eventually("the slots return", || proxy.in_flight() == 0);
    }
}

#[test]
fn compression_is_for_text_that_the_client_accepts_it_for() {
    let proxy = Proxy::app("", "compress: true");
    let body = "words ".repeat(50_000);
    let post = |headers: &str, accept: &str, body: &str| {
        let request =
            [&*format!("Accept-Encoding: {accept}"), &format!("Content-Length: {}", body.len())].map(String::from);
        proxy
            .connect()
            .send(&format!("POST /body?headers=Content-Type:+{headers}"), &[&request[0], &request[1]])
            .write(body)
            .reply()
            .ok()
    };
    let reply = post("application/json|ETag:+%22a%22", "br, gzip;q=0.5", &body);
    assert_eq!([reply.header("etag"), reply.header("vary")], [Some("W/\"a\""), Some("accept-encoding")]);
    assert!(
        reply.body.len() < 10_000
            && std::io::read_to_string(flate2::read::GzDecoder::new(&reply.body[..])).unwrap() == body
    );
    for (headers, accept, body) in [
        ("image/png", "gzip", &*body),
        ("text/css", "gzip;q=0", &body),
        ("text/css|Cache-Control:+no-transform", "gzip", &body),
        ("text/css", "gzip", "tiny"),
    ] {
        assert!(post(headers, accept, body).text() == body, "{headers} {accept}");
    }
}
