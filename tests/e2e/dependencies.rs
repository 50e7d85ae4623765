use idlewake::version::AwakeCause;
use rustix::process::Signal;

use crate::harness::*;

fn pids(proxy: &Proxy, service: &str) -> Vec<u32> {
    let versions = proxy.status().versions.into_iter().filter(|version| version.id.service.as_str() == service);
    versions.flat_map(|version| version.instances).filter_map(|instance| instance.pid).collect()
}

#[test]
fn a_worker_lives_as_long_as_its_user_and_stops_after_it() {
    let proxy = Proxy::project(
        "services:
  default: {entrypoint: ./app --exit-delay 700, uses: [db], idle_timeout: 1h}
  db: {entrypoint: ./app, http: false, idle_timeout: 50ms}",
    );
    assert!(!proxy.console().contains("nothing will start"));
    let site = proxy.get("/").pid();
    proxy.wait_for("booting", 2);
    holds_for(1000, "both run", || proxy.noted("terminated") == 0);
    assert!(proxy.cli("status db").contains("the service `default`, which uses it"));
    assert!(proxy.cli_error("sleep db").contains("uses it"));

    proxy.cli("sleep default");
    proxy.wait_for("exiting", 2);
    let endings: Vec<_> = proxy.journal().into_iter().rev().take(4).map(|(pid, _)| pid == site).collect();
    assert_eq!(endings, [false, false, true, true]);
}

#[test]
fn the_successor_of_a_dependency_is_kept_awake_too() {
    let project = |flags: &str| {
        format!(
            "services: {{default: {{entrypoint: ./app, uses: [db]}}, db: {{entrypoint: ./app {flags}, idle_timeout: 0}}}}"
        )
    };
    let proxy = Proxy::project(&project(""));
    proxy.get("/").ok();
    let first = proxy.get_from("db.localhost", "/").pid();
    proxy.write("idlewake.yaml", &project("--boot 1"));
    proxy.cli("reload");
    let second = pids(&proxy, "db");
    assert!(second.len() == 1 && second != [first]);
    let status = proxy.status();
    let db = status.versions.iter().find(|version| version.id.service.as_str() == "db").unwrap();
    assert_eq!(db.kept_awake_by[0].cause, AwakeCause::User);
}

#[test]
fn at_shutdown_a_user_can_call_its_dependency_until_it_has_ended() {
    let mut proxy = Proxy::project(
        "services:
  default: {entrypoint: ./app --on-stop gate=done, stop_path: /_ah/stop, uses: [api]}
  api: {entrypoint: ./app}",
    );
    let variables = proxy.get("/env").text();
    let address = variables.lines().find_map(|line| line.strip_prefix("IDLEWAKE_URL_API=http://")).unwrap();
    signal(proxy.pid(), Signal::TERM);
    proxy.wait_for("GET /_ah/stop", 1);
    holds_for(300, "its dependency runs", || proxy.noted("terminated") == 0);
    Client::connect(address.parse().unwrap()).get("/").ok();
    proxy.open("done");
    assert!(proxy.wait_for_exit().success());
    assert_eq!(proxy.noted("exiting"), 2);
}

#[test]
fn a_kill_is_logged_as_one_although_the_shell_ended_at_the_signal() {
    let proxy = Proxy::app("--exit-delay 600000; true", "stop_grace: 100ms");
    proxy.get("/").ok();
    proxy.cli("stop default");
    proxy.wait_for_log("ended: killed with SIGKILL");
    assert!(!proxy.console().contains("signal 15"));
}
