use crate::harness::*;

const SHOP: &str = "
project: shop
domains: [example.org]
services:
  default: {entrypoint: ./app}
  api: {entrypoint: ./app, version: blue, basic_scaling: {max_instances: 3}, hosts: [api.example.net]}
  vault: {entrypoint: ./app, internal: true}
";

#[test]
fn hosts_match_whatever_their_case_port_or_trailing_dot() {
    let proxy = Proxy::project(SHOP);
    let second = proxy.get_from("2-dot-blue-dot-api.localhost", "/env");
    assert!(second.text().contains("GAE_INSTANCE=2\n"));
    for host in [
        "2.API.localhost:8080",
        "2.blue.api.shop.localhost.",
        "2-DOT-blue-dot-api-dot-shop.uc.r.appspot.com",
        "2.api.example.org.:80",
        "API.example.net",
    ] {
        assert_eq!(proxy.get_from(host, "/").pid(), second.pid(), "{host}");
    }
    assert_ne!(proxy.get_from("0.api.localhost", "/").pid(), second.pid());
    let absolute = proxy.connect().send("GET http://2.api.localhost?q", &[]).reply();
    assert_eq!(absolute.pid(), second.pid());
    assert!(absolute.text().starts_with("GET /?q HTTP/1.1\r\nhost: 2.api.localhost\r\n"), "{}", absolute.text());
}

#[test]
fn an_address_or_no_host_reaches_default() {
    let proxy = Proxy::app("", "");
    assert_eq!(proxy.get_from("[::1]:8080", "/").pid(), proxy.get_from("127.0.0.1", "/").pid());
    proxy.connect().write("GET / HTTP/1.0\r\n\r\n").reply().ok();
}

#[test]
fn a_request_for_nothing_wakes_nothing() {
    let proxy = Proxy::project(SHOP);
    let unknown = proxy.get_from("nope.localhost", "/");
    assert_eq!(unknown.refusal(), (404, "unknown_host"));
    assert!(unknown.text().contains("api.example.net"));
    assert_eq!(proxy.get_from("3.api.localhost", "/").refusal(), (404, "unknown_instance"));
    assert_eq!(proxy.get_from("0.default.localhost", "/").refusal(), (404, "unknown_host"));
    for head in ["", "Host: localhost\r\nHost: localhost\r\n", "Host: local host\r\n", "Host: x@localhost\r\n"] {
        assert_eq!(
            proxy.connect().write(format!("GET / HTTP/1.1\r\n{head}\r\n")).reply().refusal(),
            (400, "bad_host"),
            "{head}"
        );
    }
    assert!(proxy.status().versions.iter().all(|version| version.instances.is_empty()));
}

#[test]
fn a_forwarded_client_is_not_local() {
    let proxy = Proxy::project(SHOP);
    let forwarded =
        |host| proxy.connect().send("GET /", &[&format!("Host: {host}"), "X-Forwarded-For: 192.0.2.1"]).reply();
    for host in ["localhost", "vault.example.org"] {
        proxy.get_from(host, "/").ok();
        assert_eq!(forwarded(host).refusal(), (404, "unknown_host"));
        assert!(!forwarded(host).text().contains("http://"));
    }
    forwarded("example.org").ok();
}

#[test]
fn clients_cannot_reach_lifecycle_paths() {
    let proxy = Proxy::app("", "stop_path: /quit");
    for path in [
        "/_ah/start",
        "/_ah/warmup?x",
        "/_AH/stop/",
        "//_ah/stop",
        "/a/../_ah/%73top",
        "/%255fah/stop",
        "/quit",
        "http://localhost/_ah/stop",
    ] {
        assert_eq!(proxy.get(path).refusal(), (404, "lifecycle_path"), "{path}");
    }
    assert!(proxy.version().instances.is_empty());
    proxy.get("/_ah/health").ok();
}

#[test]
fn clients_cannot_forge_platform_headers() {
    let proxy = Proxy::app("", "");
    let forged = [
        "X-Appengine-Cron: forged",
        "x_appengine_cron: forged",
        "X-APPENGINE_User-Is-Admin: forged",
        "X.Appengine.Cron: forged",
        "X-Google-Apps-Metadata: forged",
        "Proxy: forged",
        "X-Apple: kept",
    ];
    let seen = proxy.connect().send("GET /", &forged).reply().ok().text();
    assert!(!seen.contains("forged") && seen.contains("x-apple: kept"), "{seen}");
}
