//! A gradual move turns back if the new version is worse.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Proxy, Reply, Setup, eventually, holds_for, pace, signal};

const SCALED: &str = "persist: [journal]\nautomatic_scaling: {max_instances: 3}\n";
/// These clients are the first and the last that a migration moves.
const ON_NEW: &str = "Cookie: GOOGAPPUID=0";
const ON_OLD: &str = "Cookie: GOOGAPPUID=47";
/// This fails in a version that has the file `sick`.
const FRAGILE: &str = "/?sick_if=sick";

fn get(proxy: &Proxy, client: &str, target: &str) -> Reply {
    proxy.connect().send(&format!("GET {target}"), &["Host: 127.0.0.1", client]).reply()
}

/// v2 has the traffic, and the folder is such that the next deploy is sick.
fn about_to_deploy_a_sick_version() -> Proxy {
    let proxy = Proxy::app("", SCALED);
    proxy.cli("deploy");
    proxy.write("sick", "");
    proxy
}

/// Sends twenty requests to the old version and one to the new, and returns the status of that one.
fn round(proxy: &Proxy) -> u16 {
    for _ in 0..20 {
        get(proxy, ON_OLD, FRAGILE).ok();
    }
    get(proxy, ON_NEW, FRAGILE).status
}

fn alerts(proxy: &Proxy) -> Vec<String> {
    let alerts = proxy.status().alerts;
    alerts.iter().map(|alert| format!("{} {}: {}", alert.condition, alert.subject, alert.message)).collect()
}

fn traffic_of(proxy: &Proxy, name: &str) -> f64 {
    proxy.status().versions.iter().find(|version| version.id.version.as_str() == name).unwrap().traffic
}

fn stored_errors(proxy: &Proxy) -> u64 {
    let database = rusqlite::Connection::open(proxy.path("state/state.db")).unwrap();
    let record: String = database.query_row("SELECT record FROM services", [], |row| row.get(0)).unwrap();
    let evidence = &serde_json::from_str::<Value>(&record).unwrap()["evidence"];
    ["compared", "unpaired"].iter().filter_map(|part| evidence[part]["new"]["errors"].as_u64()).sum()
}

fn kill_and_restart(proxy: &mut Proxy) {
    signal(proxy.pid(), Signal::KILL);
    proxy.wait_for_exit();
    proxy.restart();
}

#[test]
fn a_failing_version_is_turned_back_across_restarts() {
    let mut proxy = about_to_deploy_a_sick_version();
    assert!(proxy.cli("deploy --over 2m").contains("it goes back"));
    assert_eq!(round(&proxy), 500);
    assert_eq!(round(&proxy), 500);
    eventually("the evidence is stored", || {
        get(&proxy, ON_OLD, FRAGILE).ok();
        stored_errors(&proxy) == 2
    });

    kill_and_restart(&mut proxy);
    let mut errors = 2;
    eventually("the traffic has gone back", || {
        if round(&proxy) == 200 {
            return true;
        }
        errors += 1;
        eventually("the error has been looked at", || {
            get(&proxy, ON_OLD, FRAGILE).ok();
            stored_errors(&proxy) == errors || !alerts(&proxy).is_empty()
        });
        false
    });
    let told = alerts(&proxy);
    let figures = format!("v3 fails more often than v2: {errors} of {errors} requests (100.0%), against 0 of ");
    assert!(told[0].starts_with(&format!("turned_back default/v3: {figures}")), "{told:?}");
    assert!(told[0].ends_with("traffic went back to v2 100%"), "{told:?}");
    proxy.wait_for_log("alert turned_back");
    assert!(proxy.cli("metrics").contains(r#"idlewake_alerts{condition="turned_back",subject="default/v3"} 1"#));

    kill_and_restart(&mut proxy);
    assert_eq!(alerts(&proxy), told);
    assert_eq!(round(&proxy), 200);
    assert!(proxy.cli("rollback").contains("traffic goes to v1 100%"));
    assert!(alerts(&proxy).is_empty());
}

#[test]
fn a_slow_version_is_turned_back() {
    let yaml = |time| format!("entrypoint: $IDLEWAKE_BIN sample-app --service-time {time}\nexclusive: false");
    let proxy = Setup::new("app.yaml", &yaml("10ms")).start();
    proxy.write("app.yaml", &yaml("100ms"));
    proxy.cli("deploy --over 1m");
    eventually("the traffic has gone back", || {
        for _ in 0..10 {
            get(&proxy, ON_OLD, "/").ok();
        }
        get(&proxy, ON_NEW, "/").text().contains("default/v1#")
    });
    let told = alerts(&proxy);
    assert!(told[0].starts_with("turned_back default/v2: v2 is slower than v1: p50 "), "{told:?}");
}

#[test]
fn data_that_the_bad_version_wrote_is_named_and_no_rollback_returns_to_it() {
    let proxy = about_to_deploy_a_sick_version();
    proxy.cli("deploy");
    proxy.cli("traffic default v2");
    proxy.cli("traffic default v3 --over 1m");
    get(&proxy, ON_NEW, "/?append=guestbook").ok();
    eventually("the traffic has gone back", || round(&proxy) == 200);
    proxy.wait_for_log("guestbook, which is kept");

    assert!(proxy.cli("rollback --force").contains("traffic goes to v1 100%"));
    assert!(proxy.cli_error("rollback").contains("nothing earlier"));
}

#[test]
fn a_move_that_is_told_not_to_turn_back_goes_on() {
    let proxy = about_to_deploy_a_sick_version();
    assert!(!proxy.try_cli("deploy --no-turn-back").status.success());
    proxy.cli("deploy --over 1m");
    assert_eq!(round(&proxy), 500);
    proxy.cli("traffic default v3 --over 20s --no-turn-back");
    holds_for(2000, "the sick version has its traffic", || {
        pace(10);
        round(&proxy) == 500
    });
    assert!(alerts(&proxy).is_empty());
    assert!(traffic_of(&proxy, "v3") > 0.0);
}
