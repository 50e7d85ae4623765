use std::net::TcpStream;

use rustix::process::Signal;

use crate::harness::*;

fn wait_until_closing(proxy: &Proxy) {
    eventually("the listener closes", || TcpStream::connect(proxy.address).is_err());
}

#[test]
fn a_signal_drains_running_and_queued_requests_and_leaves_no_process() {
    for stop in [Signal::TERM, Signal::INT] {
        let mut proxy = Proxy::app("", "basic_scaling: {max_instances: 1, max_concurrent_requests: 1}");
        let mut running = proxy.begin("/?gate=go");
        proxy.wait_for("GET /?gate=go", 1);
        let mut queued = proxy.begin("/");
        proxy.wait_for_pending(1);
        let app = proxy.journal()[0].0;
        let keeper = process_figure(app, "PPid");
        let family = [app, keeper, process_figure(keeper, "PPid")];
        signal(proxy.pid(), stop);
        wait_until_closing(&proxy);
        proxy.open("go");
        running.reply().ok();
        assert_eq!(queued.reply().ok().header("connection"), Some("close"));
        assert!(proxy.wait_for_exit().success());
        assert_eq!(proxy.story()[4..], ["GET /_ah/stop", "terminated", "exiting"]);
        assert!(!family.into_iter().any(exists));
    }
}

#[test]
fn quiet_clients_get_a_short_grace_and_cannot_hold_up_the_exit() {
    let mut proxy = Proxy::app("", "drain_timeout: 1h");
    let mut silent = proxy.connect();
    let mut halfway = proxy.connect();
    let mut late = proxy.connect();
    halfway.write("GET / HTTP/1.1\r\nHo");
    signal(proxy.pid(), Signal::TERM);
    wait_until_closing(&proxy);
    late.get("/").ok();
    assert!(silent.is_closed() && halfway.is_closed());
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn the_drain_has_a_deadline_and_a_second_signal_skips_it() {
    for (yaml, signals) in [("drain_timeout: 100ms\nstop_grace: 100ms", 1), ("drain_timeout: 1h", 2)] {
        let mut proxy = Proxy::app("--exit-delay 600000", yaml);
        let mut endless = proxy.begin("/?stream=1&end_gate=never");
        let app = endless.head().pid();
        for _ in 0..signals {
            signal(proxy.pid(), Signal::INT);
            wait_until_closing(&proxy);
        }
        assert!(proxy.wait_for_exit().success() && !exists(app));
    }
}
