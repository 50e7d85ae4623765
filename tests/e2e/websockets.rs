use http::Request;

use crate::harness::http2::Http2;
use crate::harness::*;

#[test]
fn a_handshake_keeps_its_subprotocol_and_the_apps_first_bytes() {
    let mut binds = vec!["127.0.0.1", "0.0.0.0"];
    if has_ipv6() {
        binds.extend(["::1", "::"]);
    }
    for bind in binds {
        let proxy = Setup::app(&format!("--bind '{bind}'"), "").with_tls().start();
        for mut client in [proxy.connect(), proxy.connect_securely()] {
            let reply = client.open_websocket();
            let headers = ["upgrade", "connection", "sec-websocket-accept", "sec-websocket-protocol"]
                .map(|name| reply.header(name).unwrap());
            assert_eq!(
                (reply.status, headers),
                (101, ["websocket", "upgrade", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=", "chat"])
            );
            assert!(client.echoes());
        }
    }
}

#[test]
fn websockets_take_no_slot_and_have_a_limit_of_their_own() {
    let proxy = Proxy::app("", "max_concurrent_requests: 1\nmax_upgraded_connections: 10");
    let mut sockets: Vec<_> = (0..10).map(|_| proxy.connect()).collect();
    assert!(sockets.iter_mut().all(|socket| socket.open_websocket().status == 101));
    proxy.get("/").ok();
    assert_eq!(proxy.connect().open_websocket().refusal(), (503, "too_many_upgrades"));
    sockets.pop();
    eventually("a place comes free", || proxy.connect().open_websocket().status == 101);
}

#[test]
fn a_silent_websocket_or_event_stream_outlasts_idle_and_request_timeouts() {
    let services = "default: {entrypoint: ./app, idle_timeout: 100ms, request_timeout: 1s}, events: {entrypoint: ./app, idle_timeout: 100ms, request_timeout: 1s}";
    let proxy = Proxy::project(&format!("limits: {{idle_timeout: 1s, header_timeout: 1s}}\nservices: {{{services}}}"));
    let mut socket = proxy.connect();
    let mut events = proxy.connect();
    socket.open_websocket();
    events.send("GET /?stream=1&end_gate=go", &["Host: events.localhost"]).head().ok();
    holds_for(1500, "both stay up", || proxy.noted("terminated") == 0);
    proxy.open("go");
    assert!(socket.echoes() && events.chunk().unwrap().is_some() && events.chunk().unwrap().is_none());
    drop(socket);
    proxy.wait_for_zero();
}

#[test]
fn a_forgotten_tab_does_not_pin_the_app() {
    let proxy = Proxy::app("", "idle_timeout: 50ms\nstream_idle_timeout: 300ms");
    let mut socket = proxy.connect();
    socket.open_websocket();
    assert!(socket.is_closed());
    proxy.wait_for_zero();
}

#[test]
fn extended_connect_is_bridged_to_an_http1_app_and_its_answer_checked() {
    let proxy = Setup::app("", "").with_tls().start();
    let mut client = Http2::connect(&proxy);
    let connect = |target| {
        let request = Request::connect(format!("https://localhost{target}"))
            .extension(h2::ext::Protocol::from_static("websocket"));
        request.header("origin", "https://localhost").header("sec-websocket-protocol", "vite-hmr")
    };
    let (response, mut upload) = client.send(connect("/"), false);
    let mut response = client.wait(response).unwrap();
    assert_eq!(
        [&response.headers()["origin"], &response.headers()["sec-websocket-protocol"]],
        ["https://localhost", "vite-hmr"]
    );
    assert_eq!((response.status().as_u16(), client.data(response.body_mut()).unwrap().unwrap()), (200, "hello".into()));
    upload.send_data("ping".into(), false).unwrap();
    assert_eq!(client.data(response.body_mut()).unwrap().unwrap(), "ping");
    drop((response, upload));
    eventually("it is no longer counted", || proxy.version().instances[0].upgraded == 0);

    let (response, _upload) = client.send(connect("/?accept=wrong"), false);
    assert_eq!(client.wait(response).unwrap().status(), 502);
    assert_eq!(proxy.connect().send("CONNECT localhost:80", &[]).reply().refusal(), (501, "unsupported"));
}
