use idlewake::version::{AwakeCause, Phase};
use rustix::process::Signal;

use crate::harness::*;

const EVENT_SOURCE: &[&str] = &["Accept: text/event-stream"];
const EVENTS: &str = "GET /events?stream=1&end_gate=never&headers=content-type:text/event-stream";

fn is_kept_by(proxy: &Proxy, cause: AwakeCause) -> bool {
    proxy.version().kept_awake_by.iter().any(|reason| reason.cause == cause)
}

#[test]
fn an_app_is_neither_retired_nor_frozen_while_its_busy_path_says_200() {
    for standby in [0, 1] {
        let proxy = Proxy::app("", &format!("idle_timeout: 50ms\nbusy_path: /?sick_if=done\nstandby: {standby}"));
        proxy.get("/").ok();
        eventually("it says that it is busy", || is_kept_by(&proxy, AwakeCause::BusyPath));
        proxy.open("done");
        eventually("it sleeps", || proxy.count(Phase::Serving) == 0);
    }
}

#[test]
fn a_passive_tab_is_served_and_lets_the_app_sleep() {
    let proxy = Proxy::app("", "idle_timeout: 2s\npassive: {paths: [/poll], user_agents: [Monitor], streams: true}");
    assert_eq!(proxy.get("/poll").refusal(), (503, "asleep"));
    assert_eq!(proxy.connect().send("GET /", &["User-Agent: a monitor/1"]).reply().refusal(), (503, "asleep"));
    assert_eq!(proxy.connect().open_websocket().refusal(), (503, "asleep"));
    assert_eq!(proxy.noted("booting"), 0);

    let mut page = proxy.begin("/?gate=loaded");
    proxy.wait_for("GET /?gate=loaded", 1);
    let mut socket = proxy.connect();
    let mut events = proxy.connect();
    socket.open_websocket();
    events.send(EVENTS, EVENT_SOURCE).head().ok();
    proxy.get("/poll").ok();
    assert!(socket.echoes());
    proxy.open("loaded");
    page.reply().ok();

    eventually("polls are refused", || proxy.get("/poll").status == 503);
    proxy.wait_for_zero();
    assert!(socket.is_closed());
    assert_eq!(proxy.noted("booting"), 1);
}

#[test]
fn status_names_the_traffic_that_keeps_an_app_awake() {
    let proxy = Proxy::app("", "");
    for _ in 0..3 {
        proxy.connect().send("GET /api/poll?token=secret", &["User-Agent: Firefox/140"]).reply().ok();
    }
    let mut socket = proxy.connect();
    let mut events = proxy.connect();
    socket.open_websocket();
    events.send(EVENTS, EVENT_SOURCE).head().ok();
    for text in [proxy.cli("status"), proxy.cli("explain default")] {
        for part in [
            "1 open WebSocket at /;",
            "1 open event stream at /events; to let it sleep, add `passive: {streams: true}`",
            "repeated requests for /api/poll (Firefox/140)",
            "`passive: {paths: [\"/api/poll\"]}`",
        ] {
            assert!(text.contains(part) && !text.contains("secret"), "{text}");
        }
    }
    drop(socket);
    eventually("the socket is no longer named", || !is_kept_by(&proxy, AwakeCause::Socket));
}

#[test]
fn short_requests_beside_streams_that_fill_an_instance_share_a_second_one() {
    let proxy = Proxy::app("", "automatic_scaling: {max_instances: 4, max_concurrent_requests: 10}");
    proxy.get("/").ok();
    let mut streams: Vec<_> = (0..10).map(|_| proxy.connect()).collect();
    for stream in &mut streams {
        stream.send(EVENTS, EVENT_SOURCE).head().ok();
    }
    for _ in 0..8 {
        pace(1000);
        proxy.get("/").ok();
    }
    assert!(proxy.noted("booting") <= 3, "{} instances", proxy.noted("booting"));
    assert_eq!(proxy.count(Phase::Serving), 2);
}

#[test]
fn a_pause_of_the_proxy_is_not_blamed_on_the_app() {
    let limits = "start_timeout: 2s\nrequest_timeout: 2s\npending_timeout: 1s";
    let check = "liveness_check: {path: '/?gate=answered', initial_delay_sec: 0, check_interval_sec: 100ms, timeout_sec: 2, failure_threshold: 1}";
    let proxy = Proxy::app("--boot-gate booted", &format!("{limits}\n{check}"));
    // The app's gate opens only after the pause, as if the app had been paused too.
    let pause_until = |gate: &str| {
        signal(proxy.pid(), Signal::STOP);
        pace(3500);
        signal(proxy.pid(), Signal::CONT);
        pace(200);
        proxy.open(gate);
    };
    let mut client = proxy.begin("/?gate=answered");
    proxy.wait_for("booting", 1);
    pause_until("booted");
    proxy.wait_for("GET /?gate=answered", 2);
    pause_until("answered");
    let first = client.reply().ok().pid();
    assert_eq!(proxy.get("/").pid(), first);
    assert_eq!(proxy.noted("booting"), 1);
}
