use crate::harness::*;

#[test]
fn connections_to_the_app_are_reused_and_then_closed() {
    let proxy = Proxy::app("", "");
    let mut client = proxy.connect();
    let mut connections: Vec<_> =
        (0..20).map(|_| client.get("/").ok().header("x-connection").unwrap().to_owned()).collect();
    connections.dedup();
    assert_eq!(connections.len(), 1);
    let pid = proxy.version().instances[0].pid.unwrap();
    let threads = process_figure(pid, "Threads");
    eventually("the app sees the close", || process_figure(pid, "Threads") < threads);
}

#[test]
fn an_app_that_closes_idle_connections_causes_no_502() {
    let proxy = Proxy::app("--keep-alive 100", "");
    let mut client = proxy.connect();
    for step in 0..44 {
        pace(95 + step / 4);
        if step % 2 == 0 { client.get("/") } else { client.post("/", b"x") }.ok();
    }
    assert_eq!(proxy.noted("POST /"), 22);
}

#[test]
fn only_an_idempotent_request_is_sent_again_and_only_once() {
    let proxy = Proxy::app("", "");
    let mut client = proxy.connect();
    for (line, headers, body, deliveries) in [
        ("POST /a?drop", &["Content-Length: 4"][..], "body", 1),
        ("POST /b?drop", &[], "", 1),
        ("PUT /c?drop", &["Content-Length: 70000"], &"x".repeat(70_000), 1),
        ("GET /d?raw=HTTP/1.1+200", &[], "", 1),
        ("PUT /e?drop", &["Content-Length: 4"], "body", 2),
        ("GET /f?drop", &[], "", 2),
    ] {
        client.get("/").ok();
        assert_eq!(client.send(line, headers).write(body).reply().refusal(), (502, "app_closed"), "{line}");
        assert_eq!(proxy.noted(line), deliveries, "{line}");
    }
}

#[test]
fn a_single_threaded_app_with_one_slot_serves_both_workers() {
    let proxy = Proxy::app("--single-threaded", "max_concurrent_requests: 1");
    // Consecutive connections go to different workers.
    let mut clients = [proxy.connect(), proxy.connect()];
    let first = clients[0].get("/").ok();
    for turn in 1..50 {
        assert_eq!(clients[turn % 2].get("/").ok().header("x-connection"), first.header("x-connection"));
    }
    in_parallel(8, |_| {
        let mut client = proxy.connect();
        for turn in 0..100 {
            if turn % 2 == 0 { client.get("/") } else { client.post("/", b"x") }.ok();
        }
    });
}
