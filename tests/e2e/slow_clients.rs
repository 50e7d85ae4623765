//! Clients that read slowly or for ever hold up neither an app nor a change.

use std::io::Write;
use std::process::Command;

use crate::harness::http2::Http2;
use crate::harness::*;

/// This is more than the sockets on the way can hold.
const LARGE_BYTES: usize = 30 << 20;
const EVENT_SOURCE: &str = "Accept: text/event-stream";
const ENDLESS: &str = "/?stream=1&end_gate=never&headers=content-type:text/event-stream";

/// An app with one slot, and a large file in which no two places are alike.
fn with_large_file(yaml: &str) -> (Proxy, String) {
    let proxy =
        Proxy::project(&format!("{yaml}\nservices:\n  default: {{entrypoint: ./app, max_concurrent_requests: 1}}"));
    let mut text = Vec::new();
    while text.len() < LARGE_BYTES {
        write!(text, "{:<1000}", text.len()).unwrap();
    }
    let text = String::from_utf8(text).unwrap();
    proxy.write("large", &text);
    (proxy, text)
}

#[test]
fn a_slow_reader_frees_its_slot_and_still_gets_every_byte() {
    let (proxy, text) = with_large_file("");
    let ticks = "tick\n".repeat(6_000_000);
    for (target, expected) in [("/?file=large", &text), ("/?stream=60&ticks=100000", &ticks)] {
        let mut slow = proxy.begin(target);
        let mut reply = slow.head();
        proxy.get("/").ok();
        assert!(proxy.buffered_bytes() > 0);
        slow.read_body(&mut reply).unwrap();
        assert!(reply.text() == *expected, "{target}");
        slow.get("/").ok();
        assert_eq!(proxy.buffered_bytes(), 0);
    }
}

#[test]
fn a_slow_http2_stream_frees_its_slot_too() {
    let (proxy, text) = with_large_file("");
    let mut http2 = Http2::connect(&proxy);
    let mut slow = http2.get("/?file=large");
    assert_eq!(http2.get("/").status(), 200);
    assert!(http2.text(slow.body_mut()).unwrap() == text);
}

#[test]
fn a_slow_reader_outlasts_its_instance_and_gives_its_room_back_when_it_leaves() {
    let (proxy, text) = with_large_file("");
    let [mut staying, mut leaving] = [(); 2].map(|()| proxy.begin("/?file=large"));
    let mut reply = staying.head();
    leaving.head();
    proxy.cli("sleep default");
    drop(leaving);
    staying.read_body(&mut reply).unwrap();
    assert!(reply.text() == text);
    eventually("nothing is buffered", || proxy.buffered_bytes() == 0);
}

#[test]
fn a_response_that_finds_no_room_streams_and_leaves_room_for_uploads() {
    let (proxy, text) = with_large_file("limits: {max_buffered: 4MB}");
    let mut slow = proxy.begin("/?file=large");
    let mut reply = slow.head();
    eventually("half of the budget is used", || proxy.buffered_bytes() >= 2 << 20);
    holds_for(200, "it keeps its slot", || proxy.in_flight() == 1 && proxy.buffered_bytes() < 3 << 20);
    slow.read_body(&mut reply).unwrap();
    assert!(reply.text() == text);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_falls_back_to_streaming() {
    let setup = Setup::app("", "");
    let state = setup.folder().join("state");
    std::fs::create_dir(&state).unwrap();
    // Bodies leave 100 MB of a disk free.
    assert!(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=105m,mode=700", "small"])
            .arg(&state)
            .status()
            .unwrap()
            .success()
    );
    let proxy = setup.start();
    let mut slow = proxy.begin("/?stream=60&ticks=100000");
    let mut reply = slow.head();
    eventually("the disk is full", || proxy.buffered_bytes() > 4 << 20);
    holds_for(200, "it keeps its slot", || proxy.in_flight() == 1 && proxy.buffered_bytes() < 6 << 20);
    slow.read_body(&mut reply).unwrap();
    assert!(Command::new("umount").arg("--lazy").arg(&state).status().unwrap().success());
    assert!(reply.text() == "tick\n".repeat(6_000_000));
}

#[test]
fn with_buffering_off_a_slow_reader_holds_its_slot() {
    let proxy = Proxy::app("", "buffering: false");
    let mut slow = proxy.begin("/?stream=60&ticks=100000");
    slow.head();
    holds_for(200, "it keeps its slot", || proxy.in_flight() == 1 && proxy.buffered_bytes() == 0);
}

#[test]
fn a_response_that_the_app_breaks_off_while_it_is_read_ahead_never_looks_whole() {
    let proxy = Proxy::app("", "");
    let mut slow = proxy.begin("/?stream=60&ticks=100000&end_gate=never");
    let mut reply = slow.head();
    eventually("much is read ahead", || proxy.buffered_bytes() > 10 << 20);
    signal(reply.pid(), rustix::process::Signal::KILL);
    assert!(slow.read_body(&mut reply).is_err());
    assert!(reply.body.len() > 10 << 20);
}

#[test]
fn an_event_source_delays_no_deploy_and_no_shutdown() {
    let mut proxy = Proxy::app("", "drain_timeout: 1h\nper_version: journal");
    let open = |proxy: &Proxy| {
        let mut client = proxy.connect();
        client.send(&format!("GET {ENDLESS}"), &[EVENT_SOURCE]).head();
        assert_eq!(client.chunk().unwrap().unwrap(), b"tick\n");
        client
    };
    let mut before_deploy = open(&proxy);
    proxy.cli("deploy");
    assert_eq!(before_deploy.chunk().unwrap(), None);

    let mut before_shutdown = open(&proxy);
    let mut http2 = Http2::connect(&proxy);
    let request = http::Request::get(format!("http://localhost{ENDLESS}")).header("accept", "text/event-stream");
    let (response, _) = http2.send(request, true);
    let mut response = http2.wait(response).unwrap();
    assert_eq!(http2.data(response.body_mut()).unwrap().unwrap(), "tick\n");
    signal(proxy.pid(), rustix::process::Signal::TERM);
    assert_eq!(before_shutdown.chunk().unwrap(), None);
    assert_eq!(http2.text(response.body_mut()).unwrap(), "");
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn a_streamed_answer_to_a_post_is_finished_before_its_instance_leaves() {
    let proxy = Proxy::app("", "");
    let mut client = proxy.connect();
    let target = "POST /?stream=1&end_gate=go&headers=content-type:text/event-stream";
    client.send(target, &[EVENT_SOURCE, "Content-Length: 0"]).head();
    client.chunk().unwrap();
    let _sleep = Outsider::start(&mut proxy.command("sleep default"));
    proxy.wait_for_log("retiring");
    holds_for(200, "the answer goes on", || proxy.in_flight() == 1);
    proxy.open("go");
    assert_eq!(client.chunk().unwrap(), None);
}
