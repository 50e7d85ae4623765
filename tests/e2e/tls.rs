use crate::harness::*;

struct Identity {
    cert: String,
    key: String,
    der: Vec<u8>,
}

fn identity(name: &str) -> Identity {
    let made = rcgen::generate_simple_self_signed([name.into()]).unwrap();
    Identity { cert: made.cert.pem(), key: made.signing_key.serialize_pem(), der: made.cert.der().to_vec() }
}

fn with_files(identity: &Identity, more: &str) -> Setup {
    let yaml = format!(
        "domains: [example.org]\n{more}\ntls: {{certificates: {{cert: cert.pem, key: key.pem}}}}\nservices:\n  api: {{entrypoint: ./app}}"
    );
    Setup::new("idlewake.yaml", &yaml).file("cert.pem", &identity.cert).file("key.pem", &identity.key)
}

#[test]
fn localhost_names_at_any_depth_are_signed_by_the_local_authority_and_sessions_resume() {
    let mut proxy = Setup::app("", "").with_tls().start();
    let config = trusting(&proxy.local_ca(), "http/1.1");
    for name in ["localhost", "0.v1.api.Shop.localhost", "127.0.0.1"] {
        for is_second in [false, true] {
            let (mut client, session) = Client::secure(proxy.tls_address(), name, &config).unwrap();
            assert!(
                client.get("/").ok().text().contains("x-forwarded-proto: https") && session.resumed == is_second,
                "{name}"
            );
        }
    }
    assert!(Client::secure(proxy.tls_address(), "example.org", &config).is_err());
    assert!(proxy.cli("trust").contains("update-ca-certificates"));
    signal(proxy.pid(), rustix::process::Signal::KILL);
    proxy.wait_for_exit();
    proxy.restart();
    Client::secure(proxy.tls_address(), "localhost", &config).unwrap();
}

#[test]
fn a_renewed_pair_is_picked_up_only_once_both_files_match() {
    let old = identity("*.example.org");
    let new = identity("*.example.org");
    let proxy = with_files(&old, "").with_tls().start();
    let leaf = || {
        Client::secure(
            proxy.tls_address(),
            "API.example.org",
            &trusting(&format!("{}{}", old.cert, new.cert), "http/1.1"),
        )
    };
    let served = || {
        Client::secure(proxy.tls_address(), "api.example.org", &trusting(&old.cert, "http/1.1"))
            .is_ok_and(|(_, session)| session.leaf == old.der)
    };
    std::fs::write(proxy.path("renewed.pem"), format!("\u{feff}{}", new.cert.replace('\n', "\r\n"))).unwrap();
    std::os::unix::fs::symlink("renewed.pem", proxy.path("link")).unwrap();
    std::fs::rename(proxy.path("link"), proxy.path("cert.pem")).unwrap();
    holds_for(1000, "the old pair serves", served);
    std::fs::write(proxy.path("key.pem"), &new.key).unwrap();
    eventually("the new pair serves", || leaf().unwrap().1.leaf == new.der);
}

#[test]
fn plain_requests_for_certified_names_are_redirected_and_wake_nothing() {
    let proxy = with_files(&identity("api.example.org"), "trusted_proxies: 127.0.0.1").with_tls().start();
    let location = |host| proxy.get_from(host, "/a?b").header("location").map(String::from);
    assert_eq!(location("API.example.org."), Some("https://api.example.org/a?b".into()));
    assert_eq!(
        location("api.example.org:8080"),
        Some(format!("https://api.example.org:{}/a?b", proxy.tls_address().port()))
    );
    assert!(proxy.noted("booting") == 0 && proxy.version().url.starts_with("https://"));
    assert_eq!(location("api.localhost"), None);
    proxy.connect().send("GET /", &["Host: api.example.org", "X-Forwarded-Proto: https"]).reply().ok();
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let mismatched = Identity { key: identity("a").key, ..identity("a") };
    assert!(with_files(&mismatched, "").with_tls().refusal().contains("the key does not go with the certificate"));
    assert!(with_files(&identity("a"), "").refusal().contains("add --tls-listen"));
}
