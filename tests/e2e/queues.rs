use crate::harness::*;

#[test]
fn nothing_waits_behind_a_slow_request_while_there_could_be_room() {
    let proxy = Proxy::app("", "automatic_scaling: {max_concurrent_requests: 1, max_instances: 4}");
    let mut slow = proxy.begin("/?gate=go");
    proxy.wait_for("GET /?gate=go", 1);
    let quick = in_parallel(9, |_| proxy.get("/?sleep=100").pid());
    proxy.open("go");
    assert!(!quick.contains(&slow.reply().pid()));
    assert!(proxy.noted("booting") <= 4);
}

#[test]
fn a_slot_is_held_until_the_body_ends() {
    let proxy = Proxy::app("", "max_concurrent_requests: 2");
    in_parallel(10, |_| assert_eq!(proxy.get("/?stream=4&gap=40").ok().body.len(), 20));
    assert_eq!(proxy.get("/").header("x-peak"), Some("2"));
}

#[test]
fn a_client_that_leaves_a_stream_frees_its_slot() {
    let proxy = Proxy::app("", "max_concurrent_requests: 1");
    proxy.begin("/?stream=100000&gap=10").head().ok();
    proxy.get("/").ok();
    proxy.wait_for("client left", 1);
}

#[test]
fn a_small_body_that_trickles_holds_no_slot() {
    let proxy = Proxy::app("", "max_concurrent_requests: 1");
    let mut slow = proxy.connect();
    slow.send("POST /body", &["Content-Length: 65536"]).write("x");
    proxy.get("/").ok();
    assert_eq!(slow.write([b'x'; 65535]).reply().ok().body.len(), 65536);
}

#[test]
fn a_full_queue_and_a_long_wait_are_refused() {
    let proxy = Proxy::app("", "max_concurrent_requests: 1\nmax_pending_requests: 1\npending_timeout: 1s");
    let _holder = proxy.begin("/?gate=never");
    proxy.wait_for("GET /?gate=never", 1);
    let mut replies = in_parallel(2, |_| proxy.get("/"));
    replies.sort_by(|a, b| a.refusal().cmp(&b.refusal()));
    assert_eq!([replies[0].refusal(), replies[1].refusal()], [(503, "pending_timeout"), (503, "queue_full")]);
    assert!(replies.iter().all(|reply| reply.header("retry-after") == Some("1")));
}

#[test]
fn an_addressed_request_waits_for_its_own_instance() {
    let proxy = Proxy::app("", "manual_scaling: {instances: 2, max_concurrent_requests: 1}");
    let mut clients = [proxy.connect(), proxy.connect()];
    for client in &mut clients {
        client.send("GET /?gate=go", &["Host: 1.localhost"]);
    }
    proxy.wait_for("GET /?gate=go", 1);
    eventually("one is queued", || proxy.version().instances[1].queued == 1);
    let other = proxy.get("/").pid();
    proxy.open("go");
    let [first, second] = clients.map(|mut client| client.reply().pid());
    assert!(first == second && first != other);
}

#[test]
fn a_wedged_instance_gives_504_and_is_replaced() {
    let proxy = Proxy::app("", "max_concurrent_requests: 2\nrequest_timeout: 1s");
    let wedged = proxy.get("/").pid();
    let mut stuck = proxy.begin("/?gate=never");
    assert_eq!(stuck.reply().refusal(), (504, "app_timeout"));
    assert_ne!(proxy.get("/").pid(), wedged);
    assert!(!exists(wedged));
}

#[test]
fn a_stop_does_not_wait_for_ever_on_a_wedged_instance() {
    let proxy = Proxy::app("", "max_concurrent_requests: 2\ndrain_timeout: 200ms");
    let stuck = [proxy.begin("/?gate=never"), proxy.begin("/?gate=never")];
    proxy.wait_for("GET /?gate=never", 2);
    proxy.cli("stop default");
    assert!(proxy.version().instances.is_empty());
    for mut client in stuck {
        assert_eq!(client.reply().refusal(), (503, "stopped"));
    }
}
