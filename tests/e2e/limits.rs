use crate::harness::http2::Http2;
use crate::harness::*;

fn limited(limits: &str) -> Proxy {
    Setup::new(
        "idlewake.yaml",
        &format!("limits: {{{limits}}}\nservices:\n  default: {{entrypoint: ./app, max_concurrent_requests: 1}}"),
    )
    .with_tls()
    .start()
}

#[test]
fn a_slow_head_handshake_or_small_body_is_cut_off() {
    let proxy = limited("header_timeout: 200ms, idle_timeout: 1h");
    let head = proxy.connect();
    let mut body = proxy.connect();
    let mut handshake = Client::connect(proxy.tls_address());
    body.send("POST /", &["Content-Length: 9"]).write("x");
    eventually("a trickle does not put the limit off", || std::io::Write::write(&mut head.socket(), b"G").is_err());
    assert!(body.is_closed() && handshake.is_closed() && proxy.noted("booting") == 0);
}

#[test]
fn an_idle_connection_is_closed() {
    let proxy = limited("idle_timeout: 500ms, header_timeout: 1h");
    let mut first = proxy.connect();
    let mut second = Http2::connect(&proxy);
    assert_eq!(second.get("/").status(), 200);
    first.get("/").ok();
    assert!(first.is_closed());
    eventually("HTTP/2 too", || second.is_closed());
}

#[test]
fn a_client_that_stalls_in_either_direction_loses_its_slot() {
    let proxy = limited("stall_timeout: 200ms");
    let mut reader = proxy.begin("/?stream=100000&ticks=10000");
    reader.head().ok();
    let mut writer = proxy.connect();
    assert_eq!(writer.send("POST /", &["Content-Length: 1000000"]).write("x").reply().refusal(), (408, "body_timeout"));
    proxy.get("/").ok();
}

#[test]
fn a_large_head_is_refused() {
    let proxy = limited("max_header_size: 2KB");
    assert_eq!(proxy.connect().send("GET /", &[&format!("Cookie: {}", "x".repeat(3000))]).reply().status, 431);
}

#[test]
fn a_connection_over_the_limit_is_refused_at_once() {
    let proxy = limited("max_connections: 2");
    let held = [proxy.connect(), proxy.connect()];
    assert_eq!(proxy.connect().reply().refusal(), (503, "too_many_connections"));
    drop(held);
    eventually("there is room again", || proxy.get("/").status == 200);
}

#[test]
fn ambiguous_framing_is_refused_and_never_forwarded() {
    let proxy = limited("");
    let chunked = "Transfer-Encoding: chunked";
    let cases: [&[&str]; 7] = [
        &["Content-Length: 5", chunked],
        &[chunked, "content-LENGTH: 5"],
        &[chunked, chunked],
        &["Transfer-Encoding: gzip, chunked"],
        &["Content-Length: 5", "Content-Length: 6"],
        &["Content-Length: +5"],
        &["Transfer-Encoding : chunked"],
    ];
    for headers in cases {
        for mut client in [proxy.connect(), proxy.connect_securely()] {
            client.post("/", b"first").ok();
            assert_eq!(client.send("POST /smuggled", headers).write("0\r\n\r\n").reply().status, 400, "{headers:?}");
            assert!(client.is_closed());
        }
    }
    proxy
        .connect()
        .write(format!(
            "POST / HTTP/1.1\r\nHost: localhost\r\n{chunked}\r\n\r\n14\r\n\r\nContent-Length: 5\r\r\n0\r\n\r\n"
        ))
        .reply()
        .ok();
    assert_eq!(proxy.noted("POST /smuggled"), 0);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn on_a_full_disk_requests_go_on_and_changes_are_refused_until_there_is_room() {
    struct Disk(std::path::PathBuf);
    impl Drop for Disk {
        fn drop(&mut self) {
            let _ = std::process::Command::new("umount").arg("--lazy").arg(&self.0).status();
        }
    }
    let setup =
        Setup::new("idlewake.yaml", "access_log: true\nservices:\n  default: {entrypoint: ./app, persist: journal}")
            .file("state/.keep", "");
    let state = setup.folder().join("state");
    assert!(
        std::process::Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=1m", "none"])
            .arg(&state)
            .status()
            .unwrap()
            .success()
    );
    let proxy = setup.start();
    let _disk = Disk(state.clone());
    proxy.cli("deploy");
    assert!(std::fs::write(state.join("filler"), vec![0; 2 << 20]).is_err());

    proxy.cli("sleep default");
    eventually("lines are dropped", || {
        proxy.get("/").status == 200 && !proxy.cli("metrics").contains("{log=\"access\"} 0")
    });
    assert!(proxy.cli_error("deploy").contains("No space left"));
    assert!(proxy.cli_error("rollback").contains("disk is full"));
    assert!(proxy.get("/env").ok().text().contains("GAE_VERSION=v2"));

    std::fs::remove_file(state.join("filler")).unwrap();
    proxy.cli("deploy");
    proxy.get("/after").ok();
    eventually("the log goes on", || {
        std::fs::read_to_string(state.join("logs/access.log")).unwrap().contains("/after")
    });
}

#[test]
fn a_connection_that_gets_only_our_own_answers_is_not_idle() {
    let proxy = limited("idle_timeout: 1s");
    let mut client = proxy.connect();
    holds_for(1500, "it is served", || client.send("GET /", &["Host: nobody.localhost"]).reply().status == 404);
}

/// One of each protocol toward apps, under these keys.
fn both_kinds_of_app(limits: &str, keys: &str) -> Proxy {
    Proxy::project(&format!(
        "limits: {{{limits}}}\nservices:\n  default: {{entrypoint: ./app, {keys}}}\n  \
         streams: {{entrypoint: ./app, buffering: false, {keys}}}\n  h2c: {{entrypoint: ./app --h2c, protocol: h2c, {keys}}}"
    ))
}

/// The refusals of an unfinished body, over each protocol on each side, with a declared length and without.
fn refusals_of_part(proxy: &Proxy, part: &str) -> Vec<String> {
    let mut reasons = Vec::new();
    let mut http2 = Http2::connect(proxy);
    for host in ["localhost", "streams.localhost", "h2c.localhost"] {
        for (framing, prefix) in [("Content-Length: 1000000", ""), ("Transfer-Encoding: chunked", "fffff\r\n")] {
            let mut client = proxy.connect();
            client.send("POST /whole", &[&format!("Host: {host}"), framing]).write(format!("{prefix}{part}"));
            reasons.push(client.reply().refusal().1.to_owned());

            let mut request = http::Request::post(format!("http://{host}/whole"));
            if prefix.is_empty() {
                request = request.header("content-length", 1_000_000);
            }
            let (response, mut upload) = http2.send(request, false);
            let _ = upload.send_data(part.to_owned().into(), false);
            reasons.push(http2.wait(response).unwrap().headers()["idlewake-reason"].to_str().unwrap().to_owned());
        }
    }
    reasons
}

#[test]
fn a_silent_body_and_a_large_one_are_refused_over_every_protocol() {
    assert_eq!(refusals_of_part(&both_kinds_of_app("stall_timeout: 100ms", ""), "x"), ["body_timeout"; 12]);
    assert_eq!(refusals_of_part(&both_kinds_of_app("", "request_timeout: 300ms"), "x"), ["body_timeout"; 12]);
    let large = "x".repeat(2000);
    assert_eq!(refusals_of_part(&both_kinds_of_app("", "max_body_size: 1KB"), &large), ["body_too_large"; 12]);
}

#[test]
fn too_many_headers_are_refused_over_http2_in_both_directions() {
    let proxy = both_kinds_of_app("", "");
    let mut client = Http2::connect(&proxy);
    for (name, status) in [("a", 431), ("cookie", 200)] {
        let request = (0..300).fold(http::Request::get("http://localhost/"), |request, _| request.header(name, "b=c"));
        let (response, _) = client.send(request, true);
        assert_eq!(client.wait(response).unwrap().status(), status);
    }
    assert_eq!(proxy.get_from("h2c.localhost", "/many_headers").refusal(), (502, "app_protocol"));
}

#[test]
fn an_unfinished_http2_head_is_cut_off() {
    let proxy = limited("header_timeout: 200ms, idle_timeout: 1h");
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let unfinished_head = [&preface[..], b"\0\0\x01\x01\0\0\0\0\x01\x82"].concat();
    for bytes in [&preface[..20], &unfinished_head] {
        let mut client = proxy.connect();
        std::io::Read::read_to_end(&mut client.write(bytes).socket(), &mut Vec::new()).unwrap();
    }
}

#[test]
fn interim_responses_do_not_put_off_request_timeout() {
    let proxy = Proxy::app("", "request_timeout: 300ms");
    assert_eq!(proxy.get("/?endless_interims").refusal(), (504, "app_timeout"));
}
