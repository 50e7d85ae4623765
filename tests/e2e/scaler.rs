use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use idlewake::version::Phase;
use serde_json::Value;

use crate::harness::*;

/// Keeps clients busy until `then` returns.
fn under_load(proxy: &Proxy, clients: usize, target: &str, then: impl Fn() + Sync) {
    let done = AtomicBool::new(false);
    in_parallel(clients + 1, |role| {
        if role == clients {
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&then));
            done.store(true, Relaxed);
            return result.unwrap();
        }
        pace(role as u64 * 150);
        let mut client = proxy.connect();
        while !done.load(Relaxed) {
            client.get(target).ok();
        }
    });
}

#[test]
fn a_queue_hidden_in_the_app_is_noticed_named_and_scaled_on() {
    let proxy = Proxy::app("", "automatic_scaling: {max_instances: 4}");
    under_load(&proxy, 8, "/?work=40", || {
        proxy.wait_for_log("set max_concurrent_requests to");
        eventually("it scales out", || proxy.count(Phase::Serving) == 4);
    });
}

#[test]
fn scaling_stops_when_instances_share_a_limit() {
    let proxy = Proxy::app("", "automatic_scaling: {max_concurrent_requests: 1, max_instances: 100}");
    under_load(&proxy, 24, "/?work=20&lock=database", || {
        proxy.wait_for_log("more instances have not raised throughput");
        let starts = proxy.cli("events").matches("starting:").count();
        holds_for(2000, "none is added", || proxy.cli("events").matches("starting:").count() == starts);
        assert!(proxy.cli("explain default").contains("none is added beyond"));
    });
}

#[test]
fn slow_responses_add_instances_until_target_latency_is_met() {
    let proxy = Proxy::app("", "automatic_scaling: {max_instances: 3, target_latency: 60ms, late_request_price: 0}");
    under_load(&proxy, 4, "/?work=40", || proxy.wait_for_log("over target_latency"));
}

#[test]
fn a_worker_scales_from_zero_on_a_metric_that_is_pushed_or_read() {
    let rules =
        "[{metric: jobs, above: 0, raise_to: 2, window: 200ms}, {metric: jobs, equals: 0, lower_to: 0, window: 200ms}]";
    let source = Setup::app("", "").file("depth", r#"{"queue": {"depth": 0}}"#).start();
    let url =
        format!("{{url: 'http://{}/?file=depth', field: queue.depth, every: 50ms, stale_after: 1m}}", source.address);
    for metric in ["{}", &url] {
        let proxy = Setup::new(
            "app.yaml",
            &format!(
                "entrypoint: sleep 600\nhttp: false\nautomatic_scaling: {{metrics: {{jobs: {metric}}}, rules: {rules}}}"
            ),
        )
        .start();
        let report = |jobs: u32| match metric {
            "{}" => drop(proxy.cli(&format!("metric default jobs {jobs}"))),
            _ => std::fs::write(source.path("depth"), format!(r#"{{"queue": {{"depth": {jobs}}}}}"#)).unwrap(),
        };
        report(7);
        eventually("two work", || proxy.count(Phase::Serving) == 2);
        eventually("it explains", || {
            proxy.cli("explain default").contains("average jobs over 200ms above 0: go to 2. It is 7: met")
        });
        assert_eq!(proxy.get("/").status, 404);
        report(0);
        proxy.wait_for_zero();
        let events = proxy.cli("events --json");
        let decision = events
            .lines()
            .find_map(|line| serde_json::from_str::<Value>(line).unwrap().get("decision").cloned())
            .unwrap();
        assert!(
            decision["before"] == 0
                && decision["after"] == 2
                && decision["took_ms"].is_f64()
                && decision["failure"].is_null(),
            "{decision}"
        );
        assert!(proxy.cli_error("metric default nope 1").contains("declare it"));
    }
}

#[test]
fn history_from_an_earlier_run_starts_instances_ahead_of_need() {
    let setup = Setup::app("", "automatic_scaling: {predictive: enabled, max_instances: 20}");
    std::fs::create_dir(setup.folder().join("state")).unwrap();
    let database = idlewake::store::Database::open(&setup.folder().join("state/state.db")).unwrap();
    let yesterday = (jiff::Timestamp::now().as_second() - 86_400) / 300;
    for slot in -1..3 {
        database.remember_load(&"default".parse().unwrap(), yesterday + slot, 1.5, 0).unwrap();
    }
    let proxy = setup.start();
    eventually("three serve", || proxy.count(Phase::Serving) == 3);
    let explained = proxy.cli("explain default --forecast");
    assert!(explained.contains("The forecast from earlier days is for 3") && explained.contains("1.50"), "{explained}");
}

#[test]
fn recorded_traffic_can_be_simulated_under_every_policy() {
    let proxy = Proxy::app("", "automatic_scaling: {max_concurrent_requests: 2, max_instances: 20}");
    under_load(&proxy, 1, "/?sleep=5", || {
        std::fs::write(proxy.path("trace.csv"), proxy.cli("record default -d 1s --bin 100ms")).unwrap()
    });
    let recorded: u64 = std::fs::read_to_string(proxy.path("trace.csv"))
        .unwrap()
        .lines()
        .skip(1)
        .map(|row| row.split_once(',').unwrap().1.parse::<u64>().unwrap())
        .sum();
    let one: Value = serde_json::from_str(
        &proxy.cli("simulate --trace trace.csv --startup 1s --service-time 5ms --slots 2 --policy knative --json"),
    )
    .unwrap();
    assert!(
        recorded > 0
            && one["requests"] == recorded
            && one["idle_instance_seconds"].is_f64()
            && one["late_requests"].is_u64()
            && one["starts"].is_u64(),
        "{one}"
    );
    let table = proxy.cli("simulate app.yaml --rate 5 -d 10m --shape spike --all --html page.html");
    assert!(["adaptive", "knative", "hpa", "keep-alive", "app-engine"].iter().all(|policy| table.contains(policy)));
    assert!(std::fs::read_to_string(proxy.path("page.html")).unwrap().contains("Late requests a second"));
}
