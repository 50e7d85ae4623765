//! Traffic shared among versions.

use std::collections::HashMap;

use crate::harness::{Client, Proxy, Setup, eventually, in_parallel};

/// The sample app is quick enough for many requests, and names its version.
fn two_versions() -> Proxy {
    let yaml =
        "trusted_proxies: [127.0.0.1]\nservices:\n  default: {entrypoint: $IDLEWAKE_BIN sample-app, exclusive: false}";
    let proxy = Setup::new("idlewake.yaml", yaml).start();
    proxy.cli("deploy --no-promote");
    proxy
}

fn is_new(client: &mut Client, headers: &[&str]) -> bool {
    client.send("GET /", &[&["Host: 127.0.0.1"], headers].concat()).reply().ok().text().contains("default/v2#")
}

#[test]
#[ignore = "takes a minute, unless optimised"]
fn shares_hold_to_one_percent_by_every_method() {
    let proxy = two_versions();
    for by in ["cookie", "ip", "random"] {
        proxy.cli(&format!("traffic default v1=70% v2=30% --by {by}"));
        let counts = in_parallel(4, |part| {
            let mut client = proxy.connect();
            let from = |host: u32| {
                format!("X-Forwarded-For: {}", std::net::Ipv4Addr::from(10 << 24 | (part as u32) << 16 | host))
            };
            (0..25_000).filter(|host| is_new(&mut client, &[&from(*host)])).count()
        });
        assert!(counts.iter().sum::<usize>().abs_diff(30_000) < 1000, "{by}: {counts:?}");
    }
}

#[test]
fn a_cookie_or_an_address_keeps_its_version_even_across_a_restart() {
    let mut proxy = two_versions();
    for by in ["cookie", "ip"] {
        proxy.cli(&format!("traffic default v1=1 v2=1 --by {by}"));
        let mut seen = HashMap::new();
        for host in 0..60 {
            let address = format!("X-Forwarded-For: 192.0.2.{host}");
            let first = proxy.connect().send("GET /", &["Host: 127.0.0.1", &address]).reply();
            let cookie =
                first.header("set-cookie").map(|line| format!("Cookie: a=b; {}", line.split(';').next().unwrap()));
            assert_eq!(cookie.as_ref().is_some_and(|cookie| cookie.contains("GOOGAPPUID=")), by == "cookie");
            seen.insert(cookie.unwrap_or(address), first.text().contains("default/v2#"));
        }
        crate::harness::signal(proxy.pid(), rustix::process::Signal::KILL);
        proxy.wait_for_exit();
        proxy.restart();
        assert!(seen.values().any(|is_new| *is_new) && !seen.values().all(|is_new| *is_new));
        assert!(seen.iter().all(|(header, was_new)| is_new(&mut proxy.connect(), &[header]) == *was_new));
    }
}

#[test]
fn a_migration_moves_the_traffic_in_time_and_then_lets_the_old_version_go() {
    let proxy = two_versions();
    proxy.cli("traffic default v2 --over 1h");
    assert!(proxy.version().traffic < 0.1 && !is_new(&mut proxy.connect(), &["Cookie: GOOGAPPUID=1"]));
    proxy.cli("traffic default v2 --over 300ms");
    eventually("the old version is empty", || proxy.status().versions[1].instances.is_empty());
    assert!(is_new(&mut proxy.connect(), &["Cookie: GOOGAPPUID=1"]));
    assert!(proxy.cli("versions").contains("100%"));
    for (wrong, remedy) in
        [("default v9", "use one of: v1, v2"), ("defalt v1", "did you mean"), ("default v1=0", "above 0")]
    {
        assert!(proxy.cli_error(&format!("traffic {wrong}")).contains(remedy));
    }
}
