//! Ready means able to answer, with no setting.

use idlewake::version::Phase;

use crate::harness::*;

#[test]
fn no_request_goes_to_a_loading_instance_beside_one_that_answers() {
    let scaling = "automatic_scaling: {max_instances: 2, max_concurrent_requests: 1}";
    let proxy = Proxy::app("--load-gate loaded", scaling);
    proxy.open("loaded");
    let warm = proxy.get("/").pid();
    std::fs::remove_file(proxy.path("loaded")).unwrap();
    let mut running = proxy.begin("/?gate=go");
    proxy.wait_for("GET /?gate=go", 1);
    let mut waiting: Vec<_> = (0..4).map(|_| proxy.begin("/")).collect();
    proxy.wait_for("loading", 2);
    proxy.open("go");
    running.reply().ok();
    for client in &mut waiting {
        assert_eq!(client.reply().ok().pid(), warm);
    }
}

#[test]
fn requests_wait_while_an_app_turns_them_away_and_a_post_arrives_once() {
    for flags in ["--loading-until loaded", "--loading-until loaded --by-closing"] {
        for method in ["GET", "POST"] {
            let proxy = Proxy::app(flags, "");
            let mut client = proxy.connect();
            client.send(&format!("{method} /work"), &["Content-Length: 2"]).write("hi");
            eventually("it is asked again", || {
                proxy.story().iter().filter(|line| line.starts_with("turned")).count() > 2
            });
            proxy.open("loaded");
            let reply = client.reply().ok();
            assert!(reply.text().ends_with("hi") && reply.header("server-timing").unwrap().starts_with("cold"));
            assert_eq!((proxy.noted(&format!("{method} /work")), proxy.noted("turned away POST")), (1, 0));
        }
    }
}

#[test]
fn a_503_that_the_app_means_is_passed_on() {
    let proxy = Proxy::app("", "");
    assert_eq!(proxy.get("/?status=503&headers=retry-after:3600").status, 503);
    proxy.get("/").ok();
    assert_eq!(proxy.get("/?status=503").status, 503);
    assert_eq!(proxy.noted("GET /?status=503"), 1);

    let proxy = Proxy::app("--loading-until never", "start_timeout: 3s");
    for reply in [proxy.get("/"), proxy.connect().post("/", b"")] {
        assert_eq!((reply.status, reply.header("idlewake-reason")), (503, None));
    }
}

#[test]
fn wake_and_deploy_wait_for_the_app_to_load() {
    for command in ["wake default", "deploy"] {
        let outside = tempfile::tempdir().unwrap();
        let proxy = Proxy::app(&format!("--folder {} --loading-until loaded", outside.path().display()), "");
        let journal = || std::fs::read_to_string(outside.path().join("journal")).unwrap_or_default();
        let mut command = Outsider::start(&mut proxy.command(command));
        eventually("it is asked again", || journal().matches("turned away OPTIONS").count() > 1);
        assert!(command.0.try_wait().unwrap().is_none());
        std::fs::write(outside.path().join("loaded"), "").unwrap();
        assert!(command.0.wait().unwrap().success());
    }
}

#[test]
fn the_waiting_page_shows_until_the_app_has_loaded() {
    let proxy = Proxy::app("--load-gate loaded", "waiting_page: true");
    let navigate = || proxy.connect().send("GET /", &["Accept: text/html"]).reply();
    assert_eq!(navigate().refusal(), (503, "starting"));
    proxy.open("loaded");
    eventually("it serves", || proxy.count(Phase::Serving) == 1);
    navigate().ok();
}

#[test]
fn a_request_that_waits_for_the_loading_counts_as_cold() {
    let proxy = Proxy::app("--load-gate loaded", "");
    let mut first = proxy.begin("/");
    proxy.wait_for("loading", 1);
    let mut second = proxy.begin("/second");
    proxy.wait_for("GET /second", 1);
    proxy.open("loaded");
    for client in [&mut first, &mut second] {
        assert!(client.reply().ok().header("server-timing").unwrap().starts_with("cold"));
    }
    assert_eq!(proxy.get("/").header("server-timing"), None);
}

#[test]
fn a_404_for_the_waking_request_is_asked_for_once_more() {
    let proxy = Proxy::app("", "");
    for expected in [2, 3] {
        assert_eq!(proxy.get("/?status=404").status, 404);
        assert_eq!(proxy.noted("GET /?status=404"), expected);
    }
}

#[test]
fn an_app_that_hangs_up_on_every_probe_is_still_put_to_work() {
    let proxy = Proxy::app("--loading-until loaded --by-closing", "");
    let mut client = proxy.connect();
    client.send("POST /work", &["Content-Length: 0"]);
    assert_eq!(client.reply().refusal(), (502, "app_closed"));
    assert_eq!(proxy.noted("turned away POST"), 1);
}
