use std::collections::HashSet;

use idlewake::version::Phase;

use crate::harness::*;

#[test]
fn a_refused_connection_puts_the_request_back_in_the_queue() {
    let proxy = Proxy::app("--flap 200", "inbound_services: [warmup]");
    in_parallel(50, |index| proxy.connect().post(&format!("/{index}"), b"once").ok());
    assert!((0..50).all(|index| proxy.noted(&format!("POST /{index}")) == 1));
    assert_eq!(proxy.noted("booting"), 1);
}

#[test]
fn the_response_clock_starts_at_dispatch() {
    let proxy = Proxy::app("--boot 1500", "request_timeout: 1s\npending_timeout: 500ms");
    proxy.get("/").ok();
}

#[test]
fn no_wake_is_lost_around_a_stop() {
    in_parallel(2, |exclusive| {
        let proxy = Proxy::app("--exit-delay 20", &format!("idle_timeout: 5ms\nexclusive: {}", exclusive == 1));
        let served = (0..250).map(|index| {
            pace(index % 32);
            proxy.connect().post("/", b"x").pid()
        });
        assert!(served.collect::<HashSet<_>>().len() > 10);
    });
}

#[test]
fn the_request_is_released_by_the_app_listening_and_by_no_timer() {
    let proxy = Proxy::app("--boot-gate go", "start_timeout: 1h\npending_timeout: 1h");
    let mut client = proxy.begin("/");
    holds_for(900, "the request waits", || proxy.in_flight() == 0);
    proxy.open("go");
    client.reply().ok();
}

#[test]
fn clients_that_leave_free_their_places_and_cause_no_scale_out() {
    let proxy = Proxy::app("--boot-gate go", "automatic_scaling: {max_concurrent_requests: 1, max_instances: 20}");
    let mut leavers: Vec<_> = (0..100).map(|_| proxy.connect()).collect();
    for (index, client) in leavers.iter_mut().enumerate() {
        match index % 3 {
            0 => client.send("GET /left", &[]),
            1 => client.send("POST /left", &["Content-Length: 4"]).write("body"),
            _ => client.send("POST /left", &["Content-Length: 1000000"]).write([0; 20_000]),
        };
    }
    proxy.wait_for_pending(100);
    drop(leavers);
    proxy.wait_for_pending(0);
    assert_eq!(proxy.count(Phase::Booting), 1);
    let mut stayer = proxy.begin("/stayed");
    proxy.open("go");
    stayer.reply().ok();
    assert_eq!(proxy.story(), ["booting", "GET /stayed"]);
}

#[test]
fn an_app_gets_its_variables_and_its_folder() {
    let yaml = "project: shop\nservices:\n  api: {entrypoint: 'cd . && ./app', version: v2, runtime: nodejs22, env_variables: {GREETING: a b}}";
    let proxy = Proxy::project(yaml);
    let variables = proxy.get_from("api.localhost", "/env").ok().text();
    let data = proxy.path("state/data/api").canonicalize().unwrap();
    let expected = [
        "GAE_SERVICE=api",
        "GAE_VERSION=v2",
        "GAE_ENV=standard",
        "GAE_RUNTIME=nodejs22",
        "GOOGLE_CLOUD_PROJECT=shop",
        "NODE_ENV=production",
        "GREETING=a b",
    ];
    for line in expected.into_iter().chain([&*format!("DATA_DIR={}", data.display())]) {
        assert!(variables.lines().any(|found| found == line), "{line} is not in {variables}");
    }
}
