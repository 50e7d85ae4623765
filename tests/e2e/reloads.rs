//! Files that change under a running proxy, and a service manager above it.

use std::collections::HashSet;
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;

use rustix::process::Signal;

use crate::harness::{Client, PATIENCE, Proxy, Setup, SteadyLoad, eventually, exists, holds_for, signal};

#[test]
fn a_reload_touches_only_what_changed_and_a_bad_file_nothing() {
    let proxy = Proxy::project("services:\n  default: {entrypoint: ./app}\n  old: {entrypoint: ./app}");
    let mut socket = proxy.connect();
    let mut kept = proxy.connect();
    assert_eq!(socket.open_websocket().status, 101);
    let pid = kept.get("/").pid();
    let old = proxy.get_from("old.localhost", "/").pid();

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

/// How many TCP ports the proxy listens on.
fn listening_ports(proxy: &Proxy) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap();
    let own: Vec<_> = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok()).collect();
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let listening: HashSet<_> = rows.filter(|row| row[3] == "0A").map(|row| format!("socket:[{}]", row[9])).collect();
    listening.iter().filter(|socket| own.contains(&socket.into())).count()
}

#[test]
fn a_reload_in_which_one_app_fails_changes_nothing_at_all() {
    let before = "cron: [{url: /old, schedule: every 1 hours}]
tls: {redirect: false}
services:
  default: {entrypoint: ./app, automatic_scaling: {max_instances: 2}}
  bad: {entrypoint: ./app}
  asleep: {entrypoint: ./app}
  gone: {entrypoint: ./app}";
    let after = "cron: [{url: /new, schedule: every 1 hours}]
tls: {redirect: true}
domains: [example.org]
access_log: {file: access.log}
services:
  default: {entrypoint: ./app, automatic_scaling: {max_instances: 2}, env_variables: {NEW: x}, uses: [asleep]}
  bad: {entrypoint: ./app --needs sauce}
  asleep: {entrypoint: ./app, password: x}
  added: {entrypoint: ./app}";
    let proxy = Setup::new("idlewake.yaml", before).with_tls().start();
    let status = |host| proxy.get_from(host, "/").status;
    let pid = proxy.get("/").pid();
    assert_eq!(status("bad.localhost"), 200);
    let ports = listening_ports(&proxy);
    let load = SteadyLoad::start(proxy.address, "/");

    proxy.write("idlewake.yaml", after);
    let error = proxy.cli_error("reload");
    assert!(error.contains("nothing has changed") && error.contains("sauce is missing"), "{error}");
    load.replies();
    assert_eq!(proxy.get("/").pid(), pid);
    let hosts = ["bad.localhost", "asleep.localhost", "gone.localhost", "added.localhost", "example.org"];
    assert_eq!(hosts.map(status), [200, 200, 200, 404, 404]);
    assert!(proxy.cli("cron list").contains("/old"));
    assert!(!proxy.path("access.log").exists());
    eventually("the port for `uses` is closed", || listening_ports(&proxy) == ports);

    proxy.open("sauce");
    proxy.cli("reload");
    assert_eq!(status("localhost"), 308);
    assert!(proxy.cli("cron list").contains("/new") && proxy.path("access.log").exists());
}

#[test]
fn a_service_on_trial_calls_the_successors_of_those_that_it_uses() {
    let services = |token: &str, more: &str| {
        format!(
            "services:
  default: {{entrypoint: 'echo $IDLEWAKE_URL_API $IDLEWAKE_URL_NEW >urls; exec ./app --boot-gate {token}', uses: [api, new]}}
  api: {{entrypoint: ./app, env_variables: {{TOKEN: {token}}}}}{more}"
        )
    };
    let proxy = Setup::new("idlewake.yaml", &services("one", "")).file("one", "").start();
    proxy.get("/").ok();
    proxy.get_from("api.localhost", "/").ok();
    std::fs::remove_file(proxy.path("urls")).unwrap();
    proxy.write("idlewake.yaml", &services("two", "\n  new: {entrypoint: ./app}"));
    let mut reload = proxy.command("reload").spawn().unwrap();
    let urls = || std::fs::read_to_string(proxy.path("urls")).unwrap_or_default();
    eventually("the caller is on trial", || urls().ends_with('\n'));
    for (url, expected) in urls().split_whitespace().zip(["TOKEN=two", "GAE_SERVICE=new"]) {
        let mut client = Client::connect(url.trim_start_matches("http://").parse().unwrap());
        assert!(client.send("GET /env", &["Host: localhost"]).reply().text().contains(expected));
    }
    assert_eq!(proxy.get_from("new.localhost", "/").status, 404);
    proxy.open("two");
    assert!(reload.wait().unwrap().success());
}

#[test]
fn a_setting_file_that_would_hang_or_abort_its_reader_is_refused() {
    let proxy = Setup::new("app.yaml", "entrypoint: ./app").file("a.yaml", "includes: [app.yaml, a.yaml]").start();
    let pid = proxy.get("/").pid();
    rustix::fs::mkfifoat(rustix::fs::CWD, proxy.path("pipe"), rustix::fs::Mode::RWXU).unwrap();
    std::fs::File::create(proxy.path("huge")).unwrap().set_len(1 << 30).unwrap();
    let chain = |item: &dyn Fn(usize) -> String| -> String {
        (1..120).map(|level| format!("\nx{level}: &a{level} {}", item(level - 1))).collect()
    };
    let cases = [
        ("env_file: pipe".into(), "is not a file"),
        ("password_file: /dev/zero".into(), "is not a file"),
        ("waiting_page: huge".into(), "over 4 MB"),
        (format!("env_file: [{}]", "huge,".repeat(1000)), "over 32 items"),
        (format!("error_handlers: [{}]", "{file: huge},".repeat(1000)), "over 16 items"),
        (format!("x: {}", "[".repeat(100_000)), "app.yaml:2"),
        (format!("x0: &a0 x{}", chain(&|last| format!("[*a{last}, *a{last}, *a{last}]"))), "fewer aliases"),
        (format!("x0: &a0 x{}", chain(&|last| format!("{}*a{last}{}", "[".repeat(30), "]".repeat(30)))), "levels deep"),
        (format!("protocol: {}", "x".repeat(3_000_000)), "use one of"),
        ("handlers: [{url: '/((a{999}){999}){999}', script: auto}]".into(), "regular expression"),
        ("start_timeout: 99999999999999999999d".into(), "ten years"),
        ("manual_scaling: {instances: 4294967295}".into(), "use a number"),
    ];
    for (lines, cause) in cases {
        proxy.write("app.yaml", &format!("entrypoint: ./app\n{lines}"));
        let error = proxy.cli_error("reload");
        assert!(error.contains(cause), "{error:.300}");
    }
    proxy.write("app.yaml", "entrypoint: ./app");
    std::fs::rename(proxy.path("pipe"), proxy.path("cron.yaml")).unwrap();
    proxy.cli_error("reload");
    std::fs::rename(proxy.path("cron.yaml"), proxy.path("pipe")).unwrap();
    assert_eq!(proxy.get("/").pid(), pid);

    // These are valid, however odd.
    let extremes = "entrypoint: ./app
includes: [a.yaml]
error_handlers: [{file: pipe}]
rate_limit: 4294967295/1us
client_rate_limit: 4294967295/3650d
start_timeout: 3650d
request_timeout: 3650d";
    proxy.write("app.yaml", extremes);
    proxy.write(
        "cron.yaml",
        "cron: [{url: /, schedule: every 1000000 hours}, {url: /, schedule: '5th monday of feb 00:00'}]",
    );
    assert!(proxy.cli("reload").contains("error page is not used"));
    proxy.get("/").ok();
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
        let first = proxy.get("/").pid();
        let load = SteadyLoad::start(proxy.address, "/");
        for name in ["build/a", "src/.sauce.swp", "a.sqlite3"] {
            proxy.write(name, "x");
        }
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

        let settings = std::fs::read_to_string(proxy.path("app.yaml")).unwrap();
        let before = proxy.get("/").pid();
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
    let address: std::net::SocketAddr =
        variables.lines().find_map(|line| line.strip_prefix("IDLEWAKE_URL_BACK_END=http://")).unwrap().parse().unwrap();
    proxy.wait_for("booting", 2);
    let call = |host: &str| Client::connect(address).send("GET /env", &[&format!("Host: {host}")]).reply();
    assert!(call(&address.to_string()).text().contains("GAE_SERVICE=back-end"));
    assert!(call("other").text().contains("GAE_SERVICE=back-end"));
    assert_eq!(call(&format!("stranger.example:{}", address.port())).status, 404);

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
