//! Files that change under a running proxy, and a service manager above it.

use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;

use rustix::process::Signal;

use crate::harness::{Client, PATIENCE, Proxy, Setup, SteadyLoad, eventually, exists, holds_for, signal};

#[test]
fn a_reload_touches_only_what_changed_and_a_bad_file_nothing() {
    let proxy = Proxy::project("services:\n  default: {entrypoint: ./app}\n  old: {entrypoint: ./app}");
    let (mut socket, mut kept) = (proxy.connect(), proxy.connect());
    assert_eq!(socket.open_websocket().status, 101);
    let (pid, old) = (kept.get("/").pid(), proxy.get_from("old.localhost", "/").pid());

    proxy.write("idlewake.yaml", "cron: [{url: /job, schedule: every 1 hours}]\nservices:\n  new: {entrypoint: ./app}\n\n  default:\n    entrypoint: ./app");
    signal(proxy.pid(), Signal::HUP);
    proxy.wait_for_log("idlewake: new/v1 is added");
    assert_eq!(kept.send("GET /", &["Host: new.localhost"]).reply().status, 200);
    assert_eq!(proxy.get_from("old.localhost", "/").status, 404);
    eventually("the removed service has ended", || !exists(old));
    proxy.cli("cron run /job");

    for (bad, cause) in [
        ("services: [", "not valid YAML"),
        ("tls: {redirect: true}\nservices: {a: {entrypoint: x}}", "nothing listens"),
    ] {
        proxy.write("idlewake.yaml", bad);
        assert!(proxy.cli_error("reload").contains(cause));
    }
    assert_eq!((kept.get("/").pid(), proxy.get_from("new.localhost", "/").status), (pid, 200));
    assert!(socket.echoes());
}

#[test]
fn a_reload_tries_a_failed_build_again() {
    let proxy = Proxy::app("", "build: test -e tools");
    assert_eq!(proxy.get("/").refusal(), (503, "cannot_run"));
    proxy.open("tools");
    proxy.cli("reload");
    proxy.get("/").ok();
}

#[test]
fn watching_replaces_instances_for_source_alone_and_shows_a_failure_to_its_developer() {
    for scaling in ["", "automatic_scaling: {max_instances: 2}"] {
        let setup = Setup::app("--needs src/sauce", &format!("persist: [journal]\n{scaling}")).arguments("--watch");
        let proxy = setup.file("src/sauce", "").file(".gitignore", "console\nbuild/").file("build/a", "").start();
        let (first, load) = (proxy.get("/").pid(), SteadyLoad::start(proxy.address, "/"));
        ["build/a", "src/.sauce.swp", "a.sqlite3"].into_iter().for_each(|name| proxy.write(name, "x"));
        holds_for(300, "the instance stays", || proxy.get("/").pid() == first);
        proxy.write("src/new/code", "x");
        eventually("it is replaced", || {
            proxy.get("/").pid() != first && proxy.console().contains("idlewake: default/v1 is replaced")
        });
        load.replies();

        std::fs::remove_file(proxy.path("src/sauce")).unwrap();
        let page = |more: &[&str]| {
            proxy.connect().send("GET /", &[&["Host: 127.0.0.1", "Accept: text/html"], more].concat()).reply()
        };
        eventually("the browser shows why", || page(&[]).text().contains("the secret sauce is missing"));
        assert!(!page(&["X-Forwarded-For: 192.0.2.1"]).text().contains("sauce"));
        proxy.write("src/sauce", "");
        eventually("it has recovered", || page(&[]).status == 200);

        let (settings, before) = (std::fs::read_to_string(proxy.path("app.yaml")).unwrap(), proxy.get("/").pid());
        proxy.write("app.yaml", "oops: 1");
        proxy.write("src/new/code", "y");
        proxy.wait_for_log("nothing has changed");
        proxy.write("app.yaml", &settings);
        eventually("the edit that came with a bad file is taken up", || proxy.get("/").pid() != before);
    }
}

#[test]
fn with_an_inherited_listener_a_restart_refuses_no_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let setup = Setup::app("", "")
        .wrapped("export NOTIFY_SOCKET=$PWD/notify LISTEN_FDS=1 LISTEN_PID=$$; exec 3<&0 </dev/null; exec")
        .input(listener);
    let manager = UnixDatagram::bind(setup.folder().join("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let told = || {
        let mut message = [0; 100];
        manager.recv(&mut message).map(|length| String::from_utf8_lossy(&message[..length]).into_owned()).unwrap()
    };
    let mut proxy = setup.start();
    assert_eq!((told().trim(), proxy.address), ("READY=1", address));
    signal(proxy.pid(), Signal::HUP);
    assert!(told().starts_with("RELOADING=1\nMONOTONIC_USEC=") && told().starts_with("READY=1"));

    let load = SteadyLoad::start(address, "/");
    proxy.wait_for("POST /", 20);
    signal(proxy.pid(), Signal::TERM);
    assert!(proxy.wait_for_exit().success() && told().starts_with("STOPPING=1"));
    let mut early = Client::connect(address);
    early.send("GET /env", &[]);
    proxy.restart();
    assert!(!early.reply().ok().text().contains("LISTEN_"));
    load.replies();
}

#[test]
fn a_service_reaches_the_one_that_it_uses_without_a_name_and_wakes_it() {
    let mut proxy = Proxy::project(
        "services:\n  default: {entrypoint: ./app, uses: [back-end]}\n  back-end: {entrypoint: ./app, internal: true}",
    );
    let variables = proxy.get("/env").text();
    let address =
        variables.lines().find_map(|line| line.strip_prefix("IDLEWAKE_URL_BACK_END=http://")).unwrap().parse().unwrap();
    proxy.wait_for("booting", 2);
    let call = |host: &str| Client::connect(address).send("GET /env", &[&format!("Host: {host}")]).reply();
    assert!(call(&address.to_string()).text().contains("GAE_SERVICE=back-end"));
    assert_eq!(call("stranger.example").status, 404);

    // A request that is finishing at shutdown can still call it.
    let mut last = proxy.begin("/?gate=done");
    eventually("it runs", || proxy.in_flight() == 1);
    signal(proxy.pid(), Signal::TERM);
    eventually("the outside is closed", || std::net::TcpStream::connect(proxy.address).is_err());
    call("localhost").ok();
    proxy.open("done");
    last.reply().ok();
    assert!(proxy.wait_for_exit().success());
}
