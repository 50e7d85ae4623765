//! Nothing that one client leaves on a connection to an app reaches another client.

use http::Request;

use crate::harness::http2::Http2;
use crate::harness::*;

fn log_in(proxy: &Proxy, credentials: &str) -> Client {
    let mut client = proxy.connect();
    client.send("GET /?login", &[&format!("Authorization: {credentials}")]).reply().ok();
    client
}

fn user(reply: Reply) -> Option<String> {
    reply.ok().header("x-user").map(String::from)
}

#[test]
fn a_logged_in_connection_serves_its_own_client_alone_and_closes_with_it() {
    let proxy = Proxy::app("", "");
    for credentials in ["NTLM x", "Negotiate x", "nEGOTIATE\tx", "Kerberos x"] {
        let mut owner = log_in(&proxy, credentials);
        assert_eq!(user(proxy.get("/")), None);
        assert_eq!(user(owner.get("/")).as_deref(), Some(credentials));
        drop(owner);
        proxy.wait_for(&format!("{credentials} left"), 1);
        assert_eq!(user(proxy.get("/")), None);
    }
}

#[test]
fn a_login_outlasts_a_pause_a_refusal_and_other_logins() {
    let proxy = Proxy::app("", "");
    let mut first = log_in(&proxy, "NTLM first");
    let mut second = log_in(&proxy, "NTLM second");
    assert_eq!(first.post("/?status=401", b"body").status, 401);
    holds_for(1800, "both stay open", || proxy.story().iter().all(|event| !event.ends_with("left")));
    assert_eq!(user(first.post("/", b"body")).unwrap(), "NTLM first");
    assert_eq!(user(second.get("/")).unwrap(), "NTLM second");
}

#[test]
fn a_login_stays_with_its_instance_and_its_version() {
    let proxy = Proxy::app("", "manual_scaling: {instances: 2}\npersist: [journal]\nper_version: [console]");
    proxy.cli("deploy");
    proxy.cli("traffic default v1=1 v2=1 --by random");
    let mut owner = log_in(&proxy, "NTLM x");
    let _busy = proxy.begin("/?gate=never");
    for _ in 0..20 {
        assert_eq!(user(owner.get("/")).unwrap(), "NTLM x");
    }
}

#[test]
fn a_login_over_http2_is_kept_from_other_clients() {
    let proxy = Proxy::app("", "");
    let mut owner = Http2::connect(&proxy);
    let (response, _) = owner.send(Request::get("http://localhost/?login").header("authorization", "NTLM x"), true);
    let mut response = owner.wait(response).unwrap();
    owner.text(response.body_mut()).unwrap();
    assert_eq!(user(proxy.get("/")), None);
    assert_eq!(owner.get("/").headers()["x-user"], "NTLM x");
}

#[test]
fn an_idle_login_does_not_block_an_app_that_takes_one_connection() {
    let proxy = Proxy::app("--single-threaded", "max_concurrent_requests: 1");
    let _owner = log_in(&proxy, "NTLM x");
    assert_eq!(user(proxy.get("/")), None);
}

#[test]
fn a_connection_that_may_hold_stray_bytes_is_not_passed_on() {
    let proxy = Proxy::app("", "");
    for (line, body, is_passed_on) in [
        ("HEAD /", "", false),
        ("GET /", "body", false),
        ("POST /?status=404", "body", false),
        ("POST /", "body", true),
    ] {
        let mut client = proxy.connect();
        client.send(line, &[&format!("Content-Length: {}", body.len())]).write(body);
        let first = if line == "HEAD /" { client.head() } else { client.reply() };
        let next = proxy.get("/").ok();
        assert_eq!(first.header("x-connection") == next.header("x-connection"), is_passed_on, "{line}");
    }
}
