//! The access log, the metrics and the scaler tell the truth about how each request ended.

use idlewake::version::{Phase, VersionState};
use serde_json::Value;

use crate::harness::{Proxy, eventually, pace};

/// The app declares 1,000 bytes, sends 10 and closes.
const TRUNCATED: &str = "/?raw=HTTP/1.1+200+OK|content-length:+1000||0123456789";

fn logged(keys: &str) -> Proxy {
    Proxy::project(&format!(
        "access_log: {{file: access.log, format: json}}\nservices:\n  default: {{entrypoint: ./app, {keys}}}"
    ))
}

fn first_line(proxy: &Proxy) -> Value {
    let log = || std::fs::read_to_string(proxy.path("access.log")).unwrap();
    eventually("the line is written", || log().contains('\n'));
    serde_json::from_str(log().lines().next().unwrap()).unwrap()
}

#[track_caller]
fn assert_counted(proxy: &Proxy, series: &str, label: &str, count: u32) {
    let sample = format!("idlewake_{series}{{service=\"default\",version=\"v1\",{label}}} {count}\n");
    eventually(&sample, || proxy.cli("metrics").contains(&sample));
}

fn get_broken(proxy: &Proxy, target: &str) {
    let mut client = proxy.begin(target);
    let mut reply = client.head();
    assert!(client.read_body(&mut reply).is_err());
}

#[test]
fn a_truncated_response_is_a_failure_in_the_log_and_the_metrics() {
    let proxy = logged("");
    get_broken(&proxy, TRUNCATED);
    let line = first_line(&proxy);
    assert_eq!(line["status"], 200);
    assert_eq!(line["reason"], "app_truncated");
    assert_eq!(line["ended_by"], "app");
    assert_eq!(line["bytes"], 10);
    assert_counted(&proxy, "requests_total", r#"code="broken""#, 1);
    assert_counted(&proxy, "requests_total", r#"code="2xx""#, 0);
    assert_counted(&proxy, "refusals_total", r#"reason="app_truncated""#, 1);
}

#[test]
fn truncated_responses_count_toward_the_scalers_error_rate() {
    let rule = "{metric: error_rate, above: 50%, window: 1s, add: 1}";
    let proxy = logged(&format!("automatic_scaling: {{min_instances: 1, max_instances: 2, rules: [{rule}]}}"));
    eventually("the rule adds an instance", || {
        get_broken(&proxy, TRUNCATED);
        proxy.count(Phase::Serving) == 2
    });
}

#[test]
fn a_stream_that_falls_silent_is_ended_by_the_proxy() {
    let proxy = logged("stream_idle_timeout: 200ms");
    get_broken(&proxy, "/?stream=1&end_gate=never");
    let line = first_line(&proxy);
    assert_eq!(line["reason"], "stream_timeout");
    assert_eq!(line["ended_by"], "proxy");
}

#[test]
fn a_request_that_moves_to_another_version_is_logged_with_the_one_that_served_it() {
    let proxy = logged("max_concurrent_requests: 1, exclusive: false");
    let mut holder = proxy.begin("/?gate=open");
    proxy.wait_for("GET /?gate=open", 1);
    let mut waiter = proxy.begin("/waited");
    proxy.wait_for_pending(1);
    let deploy = proxy.command("deploy --version v2 --force").stdout(std::process::Stdio::null()).spawn();
    waiter.reply().ok();
    let line = first_line(&proxy);
    assert_eq!(line["path"], "/waited");
    assert_eq!(line["version"], "v2");

    proxy.open("open");
    holder.reply().ok();
    assert!(deploy.unwrap().wait().unwrap().success());
}

#[test]
fn requests_to_a_stopped_service_show_as_its_rate_and_as_refusals() {
    let proxy = logged("");
    proxy.cli("stop default");
    eventually("the rate shows", || {
        assert_eq!(proxy.get("/").refusal(), (503, "stopped"));
        pace(20);
        let version = proxy.version();
        assert_eq!(version.refusal_rate, version.rate);
        version.rate >= 1.0
    });
}

#[test]
fn an_app_that_crashed_once_and_restarted_cleanly_is_asleep_when_idle() {
    let proxy = logged("idle_timeout: 1s");
    proxy.connect().post("/?crash", b"x");
    eventually("the crash is known", || proxy.version().last_failure.is_some());
    proxy.cli("wake default");
    proxy.wait_for_zero();
    assert_eq!(proxy.version().state, VersionState::Asleep);
}
