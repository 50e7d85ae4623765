use idlewake::version::{Phase, VersionState};

use crate::harness::*;

#[test]
fn each_kind_of_scaling_gets_its_own_lifecycle_requests() {
    let numbered = ["booting", "GET /_ah/start", "GET /", "GET /_ah/stop", "terminated", "exiting"];
    let cases: [(&str, &[&str]); 5] = [
        ("runtime: go122", &["booting", "GET /", "terminated", "exiting"]),
        ("inbound_services: [warmup]", &["booting", "GET /_ah/warmup", "GET /", "terminated", "exiting"]),
        ("warmup_path: /hi\nstop_path: /bye", &["booting", "GET /hi", "GET /", "GET /bye", "terminated", "exiting"]),
        ("basic_scaling: {max_instances: 1}", &numbered),
        ("manual_scaling: {instances: 1}", &numbered),
    ];
    for (yaml, story) in cases {
        let proxy = Proxy::app("--single-threaded", yaml);
        proxy.get("/").ok();
        proxy.cli("stop default");
        assert_eq!(proxy.story(), story, "{yaml}");
    }
}

#[test]
fn lifecycle_requests_carry_the_public_host_and_are_logged() {
    let proxy =
        Proxy::project("domains: [example.org]\nservices:\n  api: {entrypoint: ./app, inbound_services: [warmup]}");
    proxy.cli("wake api");
    assert_eq!(proxy.noted(&format!("host api.example.org:{}", proxy.address.port())), 1);
    assert!(proxy.cli("logs").contains("api/v1#1 * GET /_ah/warmup: 200"));
}

#[test]
fn a_start_request_must_succeed_but_a_warmup_need_not() {
    let basic = "basic_scaling: {max_instances: 1}";
    Proxy::app("--on-start status=404", basic).get("/").ok();
    Proxy::app("--on-start status=500", "inbound_services: [warmup]").get("/").ok();
    let proxy = Proxy::app("--on-start status=500", basic);
    assert_eq!(proxy.get("/").refusal(), (503, "start_failed"));
    proxy.wait_for_zero();
    assert!(proxy.cli("status").contains("answered the start request with 500"));
}

#[test]
fn a_worker_may_never_answer_its_start_request() {
    let proxy =
        Proxy::app("--on-start gate=done", "manual_scaling: {instances: 1}\nstart_timeout: 1s\npending_timeout: 50ms");
    eventually("it counts as working", || proxy.count(Phase::Working) == 1);
    assert_eq!(proxy.get("/").refusal(), (503, "pending_timeout"));
    proxy.open("done");
    eventually("it serves", || proxy.count(Phase::Serving) == 1);
    assert_eq!(proxy.noted("booting"), 1);
}

#[test]
fn an_app_that_never_listens_is_ended() {
    let proxy = Proxy::app("--boot-gate never", "start_timeout: 200ms");
    assert_eq!(proxy.get("/").refusal(), (503, "start_failed"));
    proxy.wait_for_zero();
    assert!(proxy.cli("status").contains("did not listen within start_timeout"));
}

#[test]
fn background_work_gets_the_stop_request_and_the_whole_grace() {
    let yaml = "entrypoint: ./app --on-stop sleep=300 --exit-delay 300; echo wrapper\nbasic_scaling: {max_instances: 1, idle_timeout: 50ms}";
    let proxy = Setup::new("app.yaml", yaml).start();
    assert_eq!(proxy.get("/?status=202").status, 202);
    proxy.wait_for_zero();
    assert_eq!(proxy.story()[3..], ["GET /_ah/stop", "terminated", "exiting"]);
    assert!(proxy.cli("events").contains("GET /_ah/stop: 200"));
}

#[test]
fn an_app_that_will_not_stop_is_killed_and_succeeded() {
    let yaml = "basic_scaling: {max_instances: 1, idle_timeout: 20ms}\nstop_timeout: 200ms\nstop_grace: 200ms\nexclusive: true";
    let proxy = Proxy::app("--on-stop gate=never --exit-delay 600000", yaml);
    let stubborn = proxy.get("/").pid();
    proxy.wait_for("GET /_ah/stop", 1);
    assert_ne!(proxy.get("/").pid(), stubborn);
    assert!(!exists(stubborn));
}

#[test]
fn a_crash_loop_backs_off_tells_the_operator_and_recovers() {
    let proxy = Proxy::app("--needs sauce", "hosts: [example.org]");
    for _ in 0..100 {
        let reply = proxy.connect().send("GET /", &["Host: example.org", "X-Forwarded-For: 192.0.2.1"]).reply();
        assert_eq!(reply.refusal(), (503, "start_failed"));
        assert!(
            reply.header("retry-after").is_some()
                && !reply.text().contains("sauce")
                && !reply.text().contains("status")
        );
        pace(10);
    }
    assert!(proxy.noted("booting") < 12, "{} starts", proxy.noted("booting"));
    assert_eq!(proxy.version().state, VersionState::Failing);
    for view in [proxy.cli("status"), proxy.cli("logs"), proxy.console(), proxy.cli_error("wake default")] {
        assert!(view.contains("exit status 3") && view.contains("the secret sauce is missing"), "{view}");
    }
    proxy.open("sauce");
    eventually("it recovers", || proxy.get("/").status == 200);
}

#[test]
fn a_missing_program_is_named() {
    let proxy = Setup::new("app.yaml", "entrypoint: no-such-program -b :$PORT").start();
    let error = proxy.cli_error("wake default");
    assert!(error.contains("exit status 127") && error.contains("no-such-program"), "{error}");
}
