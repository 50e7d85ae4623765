//! Against Pebble, Let's Encrypt's test authority. Everything it uses is on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::harness::*;

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn the_alert_for_a_certificate_ends_when_its_name_is_dropped() {
    let closed = closed_port();
    let yaml = |hosts: &str| {
        format!(
            "services: {{default: {{entrypoint: ./app, hosts: [{hosts}]}}}}
tls: {{acme: {{accept_terms: true, directory: 'https://{}/dir', ca_file: ca.pem}}}}",
            closed.local_addr().unwrap()
        )
    };
    let authority = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap().cert.pem();
    let proxy =
        Setup::new("idlewake.yaml", &yaml("a.example, b.example")).file("ca.pem", &authority).with_tls().start();
    let subjects = || proxy.status().alerts.into_iter().map(|alert| alert.subject).collect::<Vec<_>>();
    eventually("both fail", || subjects().len() == 2);
    proxy.write("idlewake.yaml", &yaml("b.example"));
    proxy.cli("reload");
    eventually("one is left", || subjects() == ["b.example"]);
}

#[test]
#[ignore = "needs pebble"]
fn certificates_are_issued_and_renewed_by_either_challenge_for_names_that_route() {
    for challenge in ["challenge: http-01", "challenge: tls-alpn-01", ""] {
        let [acme, management, dns, dns_management, plain, secure, closed] = [(); 7].map(|()| free_port());
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let pebble = serde_json::json!({"pebble": {
            "listenAddress": format!("127.0.0.1:{acme}"), "managementListenAddress": format!("127.0.0.1:{management}"),
            "certificate": "pebble.pem", "privateKey": "pebble.key", "certificateValidityPeriod": 9,
            // With no challenge named, only the second to be tried can work.
            "httpPort": plain, "tlsPort": if challenge.is_empty() { closed } else { secure },
        }});
        let yaml = format!(
            "domains: [example.org]\nservices: {{default: {{entrypoint: ./app}}, api: {{entrypoint: ./app}}}}
tls: {{acme: {{accept_terms: true, email: a@example.org, directory: 'https://127.0.0.1:{acme}/dir', ca_file: pebble.pem, {challenge}}}}}"
        );
        let setup = Setup::new("idlewake.yaml", &yaml)
            .file("pebble.json", &pebble.to_string())
            .file("pebble.pem", &own.cert.pem());
        let setup = setup
            .file("pebble.key", &own.signing_key.serialize_pem())
            .arguments(&format!("--listen 127.0.0.1:{plain} --tls-listen 127.0.0.1:{secure}"));

        // Every name resolves to loopback, and no other server is asked.
        let mut resolver = Command::new("pebble-challtestsrv");
        resolver.args([
            "-dns01",
            &format!("127.0.0.1:{dns}"),
            "-management",
            &format!("127.0.0.1:{dns_management}"),
            "-defaultIPv4",
            "127.0.0.1",
        ]);
        let _resolver = Outsider::start(
            resolver.args(["-defaultIPv6", "", "-http01", "", "-https01", "", "-tlsalpn01", ""]).stdout(Stdio::null()),
        );
        let mut authority = Command::new("pebble");
        authority
            .args(["-config", "pebble.json", "-dnsserver", &format!("127.0.0.1:{dns}")])
            .current_dir(setup.folder())
            .stdout(Stdio::null());
        let _authority = Outsider::start(authority.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")]));
        eventually("Pebble is up", || {
            [acme, management, dns_management].iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok())
        });
        let (mut manager, _) =
            Client::secure(([127, 0, 0, 1], management).into(), "127.0.0.1", &trusting(&own.cert.pem(), "http/1.1"))
                .unwrap();
        let root = manager.get("/roots/0").ok().text();

        let mut proxy = setup.start();
        let leaf = |name| {
            Client::secure(([127, 0, 0, 1], secure).into(), name, &trusting(&root, "http/1.1"))
                .map(|(_, session)| session.leaf)
        };
        proxy.wait_for_log("got a certificate for example.org");
        let first = leaf("api.example.org").unwrap();
        assert!(leaf("nope.example.org").is_err() && leaf("api-dot-example.org").is_err());
        eventually("it is renewed, with no gap", || leaf("api.example.org").unwrap() != first);
        assert!(proxy.noted("booting") == 0 && !proxy.console().contains("nope"));

        let stored = leaf("api.example.org").unwrap();
        signal(proxy.pid(), rustix::process::Signal::KILL);
        proxy.wait_for_exit();
        proxy.restart();
        assert!(leaf("api.example.org").unwrap() == stored);
    }
}
