use idlewake::version::Phase;
use rustix::process::Signal;

use crate::harness::*;

fn is_stopped(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| status.contains("State:\tT"))
}

fn frozen_pid(proxy: &Proxy) -> u32 {
    eventually("an instance is frozen", || proxy.count(Phase::Frozen) == 1);
    proxy.version().instances.iter().find(|instance| instance.state == Phase::Frozen).unwrap().pid.unwrap()
}

#[test]
fn a_request_thaws_a_warmed_instance_which_is_frozen_again_when_idle() {
    let proxy = Proxy::app("", "standby: 1\nidle_timeout: 50ms");
    let pid = frozen_pid(&proxy);
    for _ in 0..3 {
        eventually("it stops", || is_stopped(pid));
        let reply = proxy.get("/");
        assert!(reply.pid() == pid && reply.header("server-timing").unwrap().starts_with("thaw"));
        assert_eq!(frozen_pid(&proxy), pid);
    }
    assert_eq!(proxy.story()[..3], ["booting", "GET /_ah/warmup", "GET /"]);
    let sockets = || {
        std::fs::read_dir(format!("/proc/{}/fd", proxy.pid()))
            .unwrap()
            .flatten()
            .filter_map(|fd| fd.path().read_link().ok())
            .collect::<Vec<_>>()
    };
    let Some(idlewake::upstream::Address::Tcp(app)) = proxy.version().instances[0].address else {
        panic!("no address")
    };
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let mut to_app = rows.filter(|row| row[2].ends_with(&format!(":{:04X}", app.port())));
    assert!(!to_app.any(|row| sockets().contains(&format!("socket:[{}]", row[9]).into())), "a connection is held");
}

#[test]
fn the_reserve_refills_and_is_thawed_for_a_proper_stop() {
    let proxy = Proxy::app("", "standby: 1\nbasic_scaling: {max_instances: 2}");
    let first = frozen_pid(&proxy);
    assert_eq!(proxy.get("/").pid(), first);
    let second = frozen_pid(&proxy);
    signal(second, Signal::KILL);
    proxy.wait_for("booting", 3);
    frozen_pid(&proxy);
    proxy.cli("stop default");
    assert_eq!((proxy.noted("GET /_ah/stop"), proxy.noted("exiting")), (2, 2));
}

#[test]
fn a_whole_frozen_tree_stops_and_dies_with_a_killed_proxy() {
    let script = "(setsid ./app --port 0 &); until [ $(grep -c booting journal) = 1 ]; do sleep 0.01; done; ./app";
    let proxy = Setup::new("app.yaml", &format!("standby: 1\nentrypoint: |\n  touch journal; {script}")).start();
    frozen_pid(&proxy);
    let pids: Vec<_> = proxy.journal().into_iter().map(|(pid, _)| pid).collect();
    eventually("all are stopped", || pids.iter().copied().all(is_stopped));
    signal(proxy.pid(), Signal::KILL);
    eventually("all are gone", || !pids.iter().copied().any(exists));
}

#[test]
fn coldstart_measures_thaws_and_true_cold_starts_apart() {
    let proxy = Proxy::app("--boot 200", "standby: 1");
    frozen_pid(&proxy);
    let run: serde_json::Value = serde_json::from_str(&proxy.cli("coldstart default --runs 2 --json")).unwrap();
    assert!(run["latency_ms"]["min"].as_f64().unwrap() >= 200.0);
    assert_eq!((run["thaw"]["latency_ms"]["count"].as_u64(), proxy.noted("booting")), (Some(2), 3));
}
