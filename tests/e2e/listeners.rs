use std::collections::HashSet;
use std::net::TcpListener;

use idlewake::sys::listeners;
use idlewake::upstream::Address;
use idlewake::version::Phase;

use crate::harness::*;

fn port_of(proxy: &Proxy) -> u16 {
    let Some(Address::Tcp(address)) = proxy.version().instances[0].address else { panic!("no TCP address") };
    address.port()
}

fn is_loopback_only(port: u16) -> bool {
    listeners::on_port(port).unwrap().iter().all(|listener| listener.address.ip().is_loopback())
}

fn families<'a>(four: &'a str, six: &'a str) -> impl Iterator<Item = &'a str> {
    [four].into_iter().chain(has_ipv6().then_some(six))
}

#[test]
fn whatever_the_app_binds_it_is_reachable_only_on_loopback() {
    for bind in families("127.0.0.1", "::1").chain(families("0.0.0.0", "::")) {
        let proxy = Proxy::app(&format!("--bind '{bind}'"), "");
        proxy.get("/").ok();
        assert!(is_loopback_only(port_of(&proxy)), "{bind}");
    }
}

#[test]
fn three_instances_that_hard_code_a_port_run_side_by_side() {
    for (flags, key) in [("--port 8080", ""), ("--port 3000", "port: 3000")] {
        let proxy = Proxy::app(flags, &format!("manual_scaling: {{instances: 3}}\n{key}"));
        let pids: HashSet<_> = (0..3).map(|number| proxy.get_from(&format!("{number}.localhost"), "/").pid()).collect();
        assert_eq!((pids.len(), proxy.noted("booting")), (3, 3));
    }
}

#[test]
fn an_app_that_listens_on_8080_too_is_served_on_its_port() {
    for is_taken in [false, true] {
        let proxy = Proxy::app(
            "--decoy 8080 --boot-gate go",
            "automatic_scaling: {min_instances: 1}\nreadiness_check: {path: /ready, timeout_sec: 1}",
        );
        proxy.wait_for("booting", 1);
        let port: u16 = proxy.journal()[0].1.strip_prefix("port ").unwrap().parse().unwrap();
        let _thief = is_taken.then(|| TcpListener::bind(("127.0.0.1", port)));
        proxy.open("go");
        proxy.wait_for_log("| listening");
        // If `$PORT` is taken, the app gets another port in its place.
        eventually("the decoy is passed over", || {
            proxy.count(Phase::Serving) == 1 && proxy.noted(&format!("decoy {}", port_of(&proxy))) == 0
        });
        proxy.get("/").ok();
    }
}

#[test]
fn an_unconfined_app_is_found_on_either_loopback() {
    for bind in families("127.0.0.1", "::1") {
        Proxy::app(&format!("--bind {bind}"), "confine: false").get("/").ok();
    }
    Proxy::app("--non-dumpable", "").get("/").ok();
}

#[test]
fn fifty_apps_that_wake_together_never_cross_answers() {
    let service = |index| format!("  s{index}: {{entrypoint: ./app --boot 300, confine: {}}}\n", index % 2 == 0);
    let proxy = Proxy::project(&format!("services:\n{}", (0..50).map(service).collect::<String>()));
    in_parallel(50, |index| {
        assert!(
            proxy
                .get_from(&format!("s{index}.localhost"), "/env")
                .ok()
                .text()
                .contains(&format!("GAE_SERVICE=s{index}\n"))
        )
    });
}

#[test]
fn a_request_never_reaches_another_program_that_took_the_port() {
    for confine in [true, false] {
        let proxy = Proxy::app("--boot-gate go", &format!("confine: {confine}"));
        let mut client = proxy.begin("/");
        proxy.wait_for("booting", 1);
        let port: u16 = proxy.journal()[0].1.strip_prefix("port ").unwrap().parse().unwrap();
        let thief = TcpListener::bind(("127.0.0.1", port)).unwrap();
        thief.set_nonblocking(true).unwrap();
        holds_for(400, "the request waits", || proxy.version().pending == 1);
        proxy.open("go");
        client.reply().ok();
        assert!(thief.accept().is_err() && port_of(&proxy) != port);
    }
}

#[test]
fn an_app_on_the_wrong_port_gets_an_error_that_names_both() {
    for confine in [true, false] {
        let proxy = Proxy::app("--port 0", &format!("confine: {confine}\nstart_timeout: 2s"));
        let error = proxy.cli_error("wake default");
        assert!(
            error.contains("it listens on port ")
                && error.contains(", but $PORT is ")
                && error.contains("--port $PORT"),
            "{error}"
        );
    }
}

#[test]
fn an_app_may_inherit_its_listener_or_use_a_unix_socket() {
    for (listen, variable) in [("inherited", "LISTEN_FDS=1\n"), ("unix", "SOCKET=/")] {
        // The port is wrong, so that only the other way can work.
        let proxy = Proxy::app("--port 0 --boot 50", &format!("listen: {listen}\ninbound_services: [warmup]"));
        assert!(proxy.get("/env").ok().text().contains(variable));
        in_parallel(4, |_| assert_eq!(proxy.connect().post("/body", &[7; 200_000]).ok().body.len(), 200_000));
    }
}

/// A keeper's filter cannot be nested, so a proxy that runs as another's app is refused confinement.
fn nested(listen: &str, yaml: &str) -> Proxy {
    let outer =
        format!("entrypoint: {} serve inner.yaml --state inner --listen $PORT {listen}", binary_path().display());
    Setup::new("app.yaml", &outer)
        .file(
            "inner.yaml",
            &format!("entrypoint: ./app --bind 0.0.0.0\nuser: {}\n{yaml}", rustix::process::geteuid().as_raw()),
        )
        .start()
}

#[test]
#[ignore = "binds every interface, so needs a network namespace"]
fn an_unconfined_wildcard_gets_a_notice_or_behind_a_public_proxy_an_error() {
    for bind in families("0.0.0.0", "::") {
        let proxy = Proxy::app(&format!("--bind '{bind}'"), "confine: false");
        proxy.get("/").ok();
        assert!(!is_loopback_only(port_of(&proxy)));
        proxy.wait_for_log("clients can go round the proxy");
    }
    let get = |proxy: &Proxy| proxy.get_from("127.0.0.1", "/").status;
    let private = nested("", "");
    let allowed = nested("--listen 0.0.0.0:0", "confine: false");
    let public = nested("--listen 0.0.0.0:0", "");
    assert_eq!([get(&private), get(&allowed), get(&public)], [200, 200, 503]);
    private.wait_for_log("clients can go round the proxy; have it bind");
    public.wait_for_log("or set `confine: false`");
}
