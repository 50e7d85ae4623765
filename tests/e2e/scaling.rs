use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use idlewake::version::Phase;

use crate::harness::*;

#[test]
fn zero_to_eight_and_back_twenty_times_loses_nothing() {
    let proxy = Proxy::app("", "automatic_scaling: {max_concurrent_requests: 1, max_instances: 8, idle_timeout: 30ms}");
    let sent = AtomicUsize::new(0);
    let post = |target: &str| {
        sent.fetch_add(1, Relaxed);
        proxy.connect().post(target, b"x").ok();
    };
    for round in 0..20 {
        let held = format!("/?gate=round{round}");
        in_parallel(12, |role| match role {
            0 => {
                proxy.wait_for(&format!("POST {held}"), 8);
                assert_eq!(proxy.count(Phase::Serving), 8);
                proxy.open(&format!("round{round}"));
            }
            // Traffic that runs through the growth, and thins out through the shrinking.
            1..4 => {
                for step in 0..12 {
                    post("/");
                    pace(step * 5);
                }
            }
            _ => post(&held),
        });
        proxy.wait_for_zero();
    }
    assert_eq!(proxy.story().iter().filter(|event| event.starts_with("POST")).count(), sent.into_inner());
}

#[test]
fn scale_in_leaves_a_working_instance_alone() {
    let proxy = Proxy::app("", "automatic_scaling: {max_concurrent_requests: 1, max_instances: 4, idle_timeout: 20ms}");
    let mut long = proxy.begin("/?gate=go");
    for _ in 0..5 {
        in_parallel(6, |_| proxy.connect().post("/?sleep=30", b"x").ok());
        eventually("only the working instance is left", || proxy.version().instances.len() == 1);
    }
    proxy.open("go");
    long.reply().ok();
    assert_eq!(proxy.noted("GET /?gate=go"), 1);
}

#[test]
fn stopping_instances_do_not_count_as_capacity() {
    let scaling =
        "automatic_scaling: {max_concurrent_requests: 1, max_instances: 10, min_instances: 1, idle_timeout: 50ms}";
    let proxy = Proxy::app("--exit-delay 600000", &format!("{scaling}\nstop_grace: 10m"));
    let hold = |gate: &str, count| {
        let clients: Vec<_> = (0..count).map(|_| proxy.begin(&format!("/?gate={gate}"))).collect();
        proxy.wait_for(&format!("GET /?gate={gate}"), count);
        clients
    };
    let _first = hold("first", 10);
    proxy.open("first");
    eventually("nine are stopping", || proxy.count(Phase::Stopping) == 9);
    let _second = hold("second", 5);
    assert!(proxy.count(Phase::Serving) >= 5 && proxy.count(Phase::Stopping) >= 9);
}

#[test]
fn the_idle_clock_starts_when_the_response_ends() {
    let proxy = Proxy::app("", "idle_timeout: 1s");
    let streamed = proxy.get("/?stream=15&gap=100");
    assert_eq!(streamed.body.len(), 75);
    assert_eq!(proxy.get("/").pid(), streamed.pid());
    proxy.wait_for_zero();
}

#[test]
fn minimum_instances_start_with_the_proxy_and_are_replaced() {
    let proxy = Proxy::app("", "automatic_scaling: {min_instances: 2, idle_timeout: 1ms}");
    eventually("two serve", || proxy.count(Phase::Serving) == 2);
    assert_eq!(proxy.connect().post("/?crash", b"").refusal(), (502, "app_closed"));
    proxy.wait_for("booting", 3);
    eventually("two serve again", || proxy.count(Phase::Serving) == 2);
}

#[test]
fn an_app_that_says_nothing_of_scaling_never_runs_twice() {
    let proxy = Proxy::app("--exit-delay 200", "idle_timeout: 0");
    proxy.get("/").ok();
    proxy.wait_for("terminated", 1);
    proxy.get("/").ok();
    assert_eq!(proxy.story()[..6], ["booting", "GET /", "terminated", "exiting", "booting", "GET /"]);
}
