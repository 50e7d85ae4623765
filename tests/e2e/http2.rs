use http::Request;
use rustix::process::Signal;

use crate::harness::http2::Http2;
use crate::harness::*;

#[test]
fn an_http1_app_gets_the_public_host_one_cookie_line_and_an_origin_form_target() {
    for setup in [Setup::app("", ""), Setup::app("", "").with_tls()] {
        let proxy = setup.start();
        let mut client = Http2::connect(&proxy);
        let request = Request::get(
            "https://LocalHost.:443/a?headers=Set-Cookie:+a|Set-Cookie:+b|Keep-Alive:+5|Connection:+keep-alive",
        );
        let (response, _) =
            client.send(request.header("cookie", "a=1").header("cookie", "b=2").header("cookie", "c=3"), true);
        let mut response = client.wait(response).unwrap();
        let seen = client.text(response.body_mut()).unwrap();
        assert!(
            seen.starts_with("GET /a?")
                && seen.contains("\r\nhost: LocalHost.:443\r\n")
                && seen.contains("\r\ncookie: a=1; b=2; c=3\r\n"),
            "{seen}"
        );
        assert_eq!(
            (seen.matches("\r\ncookie").count(), response.headers().get_all("set-cookie").iter().count()),
            (1, 2)
        );
        assert!(!response.headers().contains_key("keep-alive") && !seen.contains("content-length"));
    }
}

#[test]
fn a_host_that_contradicts_the_authority_is_refused() {
    let proxy = Proxy::app("", "");
    let mut client = Http2::connect(&proxy);
    for (host, status) in [("other.localhost", 400), ("LOCALHOST", 200)] {
        let (response, _) = client.send(Request::get("http://localhost/").header("host", host), true);
        assert_eq!(client.wait(response).unwrap().status(), status);
    }
}

#[test]
fn an_h2c_apps_answer_to_head_keeps_its_length() {
    let proxy = Proxy::app("--h2c", "protocol: h2c");
    assert_eq!(proxy.connect().send("HEAD /sized", &[]).head().header("content-length"), Some("5"));
}

#[test]
fn a_grpc_like_app_scales_from_zero_and_keeps_its_trailers_and_its_streams() {
    let proxy =
        Proxy::app("--h2c", "protocol: h2c\nbasic_scaling: {max_instances: 1}\nreadiness_check: {path: /ready}");
    let mut client = Http2::connect(&proxy);
    let (response, mut upload) = client.send(Request::post("http://localhost/chat").header("te", "trailers"), false);
    let mut response = client.wait(response).unwrap();
    assert!(response.headers()["x-seen"].to_str().unwrap().contains(r#""te": "trailers""#));
    for word in ["one", "two"] {
        upload.send_data(word.into(), false).unwrap();
        assert_eq!(client.data(response.body_mut()).unwrap().unwrap(), word);
    }
    upload.send_data("".into(), true).unwrap();
    assert_eq!(
        (client.text(response.body_mut()).unwrap().as_str(), &client.trailers(response.body_mut())["grpc-status"]),
        ("", &0.into())
    );

    let error = client.get("/error");
    assert!(error.headers()["grpc-status"] == "12" && error.body().is_end_stream());
    proxy.cli("stop default");
    assert_eq!(proxy.story()[1..6], ["GET /_ah/start", "GET /ready", "POST /chat", "GET /error", "GET /_ah/stop"]);
}

#[test]
fn an_http1_client_reaches_an_http2_app_by_authority_alone() {
    let proxy = Proxy::app("--h2c", "protocol: h2c\nmax_body_size: 1MB");
    let mut client = proxy.connect();
    for size in [4, 200_000] {
        let reply = client.post("/echo", &vec![b'x'; size]).ok();
        let seen = reply.header("x-seen").unwrap();
        assert!(
            reply.body.len() == size && seen.starts_with("http://localhost/echo ") && !seen.contains(r#""host""#),
            "{seen}"
        );
    }
}

#[test]
fn a_truncated_response_resets_its_stream_and_no_other() {
    let proxy = Proxy::app("", "");
    let mut client = Http2::connect(&proxy);
    for framing in ["Content-Length:+9||part", "Transfer-Encoding:+chunked||4|part|"] {
        let response = client.begin(&format!("/?raw=HTTP/1.1+200+X|{framing}"));
        assert!(client.wait(response).and_then(|mut response| client.text(response.body_mut())).is_err());
    }
    assert_eq!(client.get("/").status(), 200);
}

#[test]
fn cancelled_streams_free_their_places_and_leave_the_connection_open() {
    let proxy = Proxy::app("--boot-gate go", "automatic_scaling: {max_concurrent_requests: 4, max_instances: 1}");
    let mut client = Http2::connect(&proxy);
    for reload in 0..5 {
        for _ in 0..2 {
            let modules: Vec<_> = (0..250).map(|module| client.begin(&format!("/{module}.js?gate=never"))).collect();
            if reload % 2 == 0 {
                eventually("they wait", || proxy.version().pending >= 246);
            }
            drop(modules);
        }
        eventually("nothing is left", || proxy.version().pending == 0 && proxy.in_flight() == 0);
        proxy.open("go");
    }
    assert_eq!((client.get("/").status().as_u16(), proxy.noted("booting")), (200, 1));
}

#[test]
fn a_stream_that_is_not_read_loses_its_slot_and_spares_its_connection() {
    let proxy = Proxy::project(
        "limits: {stall_timeout: 300ms}\nservices:\n  default: {entrypoint: ./app, max_concurrent_requests: 1}",
    );
    let mut client = Http2::connect(&proxy);
    let _unread = client.get("/?stream=100000&ticks=10000");
    assert_eq!(client.get("/").status(), 200);
}

#[test]
fn shutdown_says_goodbye_and_finishes_what_is_running() {
    let mut proxy = Setup::app("", "drain_timeout: 1h").with_tls().start();
    let mut busy = Http2::connect(&proxy);
    let idle = Http2::connect(&proxy);
    let mut just_shaken = proxy.connect_securely();
    let mut websocket = proxy.connect();
    websocket.open_websocket();
    let running = busy.begin("/?gate=go");
    proxy.wait_for("GET /?gate=go", 1);
    signal(proxy.pid(), Signal::TERM);
    just_shaken.get("/").ok();
    eventually("the idle connection closes", || idle.is_closed());
    assert!(websocket.is_closed());
    proxy.open("go");
    assert_eq!(busy.wait(running).unwrap().status(), 200);
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn shutdown_sends_the_last_piece_of_a_response_that_waits_for_its_window() {
    let mut proxy = Setup::app("", "drain_timeout: 1h").start();
    let mut client = Http2::connect(&proxy);
    let idle = Http2::connect(&proxy);
    let mut quiet = proxy.connect();
    quiet.get("/").ok();
    let running = client.begin("/?stream=1&ticks=40000&gate=go");
    proxy.wait_for("GET /?stream=1&ticks=40000&gate=go", 1);
    signal(proxy.pid(), Signal::TERM);
    eventually("the grace is over", || idle.is_closed() && quiet.is_closed());
    proxy.open("go");
    let mut response = client.wait(running).unwrap();
    assert_eq!(client.text(response.body_mut()).unwrap().len(), 200_000);
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn our_own_answer_to_head_has_no_body() {
    let proxy = Proxy::app("", "no_wake: {paths: [/healthz]}");
    let mut client = Http2::connect(&proxy);
    let (response, _) = client.send(Request::head("http://localhost/healthz"), true);
    assert!(client.wait(response).unwrap().body().is_end_stream());
}

#[test]
fn queued_uploads_do_not_starve_the_one_that_has_the_slot() {
    let proxy = Proxy::app("", "max_concurrent_requests: 1");
    let mut client = Http2::connect(&proxy);
    let body = bytes::Bytes::from(vec![0; 1 << 20]);
    let (first, mut upload) =
        client.send(Request::post("http://localhost/env").header("content-length", body.len()), false);
    eventually("it has the slot", || proxy.in_flight() == 1);
    let mut others: Vec<_> = (0..12)
        .map(|_| client.send(Request::post("http://localhost/env").header("content-length", body.len()), false))
        .collect();
    for (_, upload) in &mut others {
        upload.send_data(body.clone(), true).unwrap();
    }
    proxy.wait_for_pending(12);
    upload.send_data(body, true).unwrap();
    for response in std::iter::once(first).chain(others.into_iter().map(|(response, _)| response)) {
        assert_eq!(client.wait(response).unwrap().status(), 200);
    }
}
