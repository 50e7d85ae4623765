use crate::harness::*;

const CHAIN: [&str; 6] = [
    "Host: example.org",
    "X-Forwarded-For: 203.0.113.9, 198.51.100.7, 10.0.0.2",
    "X-Forwarded-Proto: https",
    "X-Forwarded-Host: shop.example",
    "Forwarded: for=198.51.100.7;proto=https",
    "X-Request-Id: from-the-edge",
];

fn seen(reply: &Reply, name: &str) -> String {
    let text = reply.text();
    let values: Vec<_> = text.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).collect();
    assert_eq!(values.len(), 1, "{name} in {text}");
    values[0].into()
}

fn behind(trusted: &str) -> Proxy {
    Setup::new(
        "idlewake.yaml",
        &format!("domains: [example.org]\ntrusted_proxies: [{trusted}]\nservices:\n  default: {{entrypoint: ./app}}"),
    )
    .with_tls()
    .start()
}

#[test]
fn a_trusted_proxys_word_is_kept_and_extended() {
    let proxy = behind("127.0.0.1, 10.0.0.0/8");
    for (mut client, own_scheme) in [(proxy.connect(), "http"), (proxy.connect_securely(), "https")] {
        let reply = client.send("GET /", &[&CHAIN[..], &["X_Forwarded_For: forged"]].concat()).reply().ok();
        assert_eq!(seen(&reply, "x-forwarded-for"), "203.0.113.9, 198.51.100.7, 10.0.0.2, 127.0.0.1");
        assert_eq!(
            seen(&reply, "forwarded"),
            format!("for=198.51.100.7;proto=https, for=127.0.0.1;proto={own_scheme};host=\"example.org\"")
        );
        assert_eq!(
            ["x-forwarded-proto", "x-forwarded-host", "x-request-id"].map(|name| seen(&reply, name)),
            ["https", "shop.example", "from-the-edge"]
        );
        assert!(!reply.text().contains("forged"));
    }
    assert!(proxy.cli("events").contains("from 198.51.100.7"));
}

#[test]
fn a_strangers_word_is_replaced() {
    let proxy = behind("10.0.0.0/8");
    for (mut client, scheme) in [(proxy.connect(), "http"), (proxy.connect_securely(), "https")] {
        let reply = client.send("GET /", &CHAIN).reply().ok();
        assert_eq!(
            ["x-forwarded-for", "x-forwarded-proto", "x-forwarded-host"].map(|name| seen(&reply, name)),
            ["127.0.0.1", scheme, "example.org"]
        );
        assert_eq!(seen(&reply, "forwarded"), format!("for=127.0.0.1;proto={scheme};host=\"example.org\""));
        assert!(
            seen(&reply, "x-request-id").len() == 32
                && reply.header("x-request-id") == Some(&seen(&reply, "x-request-id"))
        );
    }
}

#[test]
fn a_valid_trace_is_continued_and_any_other_started_afresh() {
    let proxy = Proxy::app("", "traceparent: true");
    let valid = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00";
    let send =
        |trace| proxy.connect().send("GET /", &[&format!("traceparent: {trace}"), "tracestate: a=b"]).reply().ok();
    assert_eq!([seen(&send(valid), "traceparent"), seen(&send(valid), "tracestate")], [valid, "a=b"]);
    let fresh = send("00-00000000000000000000000000000000-00f067aa0ba902b7-00");
    assert!(
        seen(&fresh, "traceparent").starts_with(&format!("00-{}-", seen(&fresh, "x-request-id")))
            && !fresh.text().contains("tracestate")
    );
}

#[test]
fn by_default_a_trace_is_passed_on_and_none_is_started() {
    let proxy = Proxy::app("", "");
    let valid = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00";
    let traced = proxy.connect().send("GET /", &[&format!("traceparent: {valid}")]).reply().ok();
    assert_eq!(seen(&traced, "traceparent"), valid);
    assert!(!proxy.get("/").text().contains("traceparent"));
}

/// Sends on what the app saw, as an app that proxies would.
fn pass_on(proxy: &Proxy, reply: &Reply, host: &str) -> Reply {
    let text = reply.text();
    let host = format!("Host: {host}");
    let headers: Vec<_> = text.lines().skip(2).filter(|line| !line.is_empty()).chain([&*host]).collect();
    proxy.connect().send("GET /", &headers).reply()
}

#[test]
fn a_loop_gets_508_and_a_chain_of_services_does_not() {
    let services: String = (0..8).map(|index| format!("  s{index}: {{entrypoint: ./app}}\n")).collect();
    let proxy = Proxy::project(&format!("services:\n{services}"));
    let first = proxy.get_from("s0.localhost", "/").ok();
    let again = pass_on(&proxy, &pass_on(&proxy, &first, "s0.localhost").ok(), "s0.localhost").ok();
    assert_eq!(pass_on(&proxy, &again, "s0.localhost").refusal(), (508, "loop"));
    (1..8).fold(first, |reply, index| pass_on(&proxy, &reply, &format!("s{index}.localhost")).ok());
}

#[test]
fn an_app_cannot_be_used_to_make_a_stranger_local() {
    let proxy = Proxy::project(
        "services:\n  web: {entrypoint: ./app, hosts: [example.org]}\n  vault: {entrypoint: ./app, internal: true}",
    );
    let remote = proxy.connect().send("GET /", &[CHAIN[0], CHAIN[1], "Idlewake-Hops: _0000000000000000"]).reply().ok();
    assert_eq!(pass_on(&proxy, &remote, "vault.localhost").refusal(), (404, "unknown_host"));
}
