use crate::harness::*;

fn get(proxy: &Proxy, target: &str, headers: &[&str]) -> Reply {
    proxy.connect().send(&format!("GET {target}"), headers).reply()
}

#[test]
fn monitors_and_bots_neither_wake_an_app_nor_keep_it_up() {
    let proxy = Proxy::app(
        "--needs sauce",
        "idle_timeout: 200ms\nno_wake: {paths: [/healthz, /status/*], user_agents: [UptimeRobot]}",
    );
    let poll = || {
        [proxy.get("/healthz?x"), proxy.get("/status/db"), get(&proxy, "/", &["User-Agent: Mozilla (uptimerobot/2)"])]
            .map(|reply| reply.status)
    };
    assert_eq!((poll(), proxy.noted("booting")), ([200; 3], 0));
    assert_eq!((proxy.get("/").status, poll()), (503, [503; 3]));
    proxy.open("sauce");
    eventually("it recovers", || proxy.get("/").status == 200);
    eventually("it sleeps though it is polled", || poll() == [200; 3] && proxy.version().instances.is_empty());
}

#[test]
fn the_waiting_page_is_opt_in_and_only_for_navigations() {
    let navigation = ["Accept: text/html,*/*", "Sec-Fetch-Mode: navigate"];
    let plain = Proxy::app("--boot-gate go", "");
    let paged = Proxy::app("--boot-gate go", "waiting_page: true");
    let mut held = [plain.connect(), paged.begin("/app.js"), paged.connect(), paged.connect()];
    held[0].send("GET /", &navigation);
    held[2].send("POST /", &navigation);
    held[3].send("GET /", &["Accept: text/html", "Sec-Fetch-Mode: cors"]);
    let page = get(&paged, "/", &navigation);
    assert_eq!(
        (page.refusal(), page.header("cache-control"), page.header("retry-after")),
        ((503, "starting"), Some("no-store"), Some("1"))
    );
    assert!(page.header("content-type").unwrap().starts_with("text/html") && page.header("refresh").is_some());
    plain.open("go");
    paged.open("go");
    for client in &mut held {
        client.reply().ok();
    }
}

#[test]
fn affinity_keeps_a_client_on_its_instance_while_that_lasts() {
    let proxy = Proxy::app("", "session_affinity: true\nautomatic_scaling: {min_instances: 2, max_instances: 2}");
    eventually("both serve", || proxy.count(idlewake::version::Phase::Serving) == 2);
    let first = proxy.get("/");
    let cookie = format!("Cookie: a=b; {}", first.header("set-cookie").unwrap().split(';').next().unwrap());
    for reply in in_parallel(8, |_| get(&proxy, "/?sleep=30", &[&cookie])) {
        assert_eq!((reply.pid(), reply.header("set-cookie")), (first.pid(), None));
    }
    signal(first.pid(), rustix::process::Signal::KILL);
    proxy.wait_for("booting", 3);
    assert!(
        get(&proxy, "/", &[&cookie])
            .ok()
            .header("set-cookie")
            .is_some_and(|new| !cookie.ends_with(new.split(';').next().unwrap()))
    );
}

#[test]
fn the_password_is_checked_before_any_wake_and_cannot_be_guessed_at() {
    let proxy = Setup::app("", "password_file: secret").file("secret", "open:sesame\r\n").start();
    let right = ["Authorization: Basic YW55Om9wZW46c2VzYW1l"];
    let wrong = ["Authorization: Basic YW55Om9wZW4="];
    assert!(proxy.get("/").header("www-authenticate").unwrap().starts_with("Basic"));
    assert_eq!((get(&proxy, "/", &wrong).refusal(), proxy.noted("booting")), ((401, "password"), 0));
    assert!(!get(&proxy, "/", &right).ok().text().contains("authorization"));
    eventually("guessing is slowed", || get(&proxy, "/", &wrong).refusal() == (429, "rate_limit"));
}

#[test]
fn rates_are_limited_for_each_client_and_for_the_service() {
    let yaml = "trusted_proxies: 127.0.0.1\nservices:\n  default: {entrypoint: ./app, hosts: example.org, client_rate_limit: 2/h, rate_limit: 3/h}";
    let proxy = Proxy::project(yaml);
    let replies = [1, 1, 1, 2, 2]
        .map(|client| get(&proxy, "/", &["Host: example.org", &format!("X-Forwarded-For: 192.0.2.{client}")]));
    assert_eq!(replies.each_ref().map(|reply| reply.status), [200, 200, 429, 200, 429]);
    assert!((1700..=1800).contains(&replies[2].header("retry-after").unwrap().parse().unwrap()));
}

#[test]
fn low_priority_paths_are_shed_first() {
    let proxy = Proxy::app("", "max_concurrent_requests: 1\nlow_priority_paths: /reports/*");
    proxy.get("/reports/cold").ok();
    let _holder = proxy.begin("/?gate=go");
    proxy.wait_for("GET /?gate=go", 1);
    let mut ordinary = proxy.begin("/");
    assert_eq!(proxy.get("/reports/big").refusal(), (503, "shed"));
    proxy.open("go");
    ordinary.reply().ok();
}

#[test]
fn a_target_that_is_no_path_passes_no_login() {
    let proxy = Proxy::app("", "handlers: [{url: /.*, script: auto, login: admin}]");
    assert_eq!(["localhost", "*", "http://localhost"].map(|target| get(&proxy, target, &[]).status), [400, 400, 401]);
}

#[test]
fn the_password_holds_through_the_wait_for_a_file_that_is_being_built() {
    let yaml = "build: until [ -e go ]; do sleep 0.01; done; echo made > out/a\npassword: sesame\nhandlers: [{url: /, static_dir: out}]";
    let proxy = Setup::new("app.yaml", yaml).file("out/b", "").start();
    let mut client = proxy.connect();
    // a:sesame
    client.send("GET /a", &["Authorization: Basic YTpzZXNhbWU="]);
    assert_eq!(get(&proxy, "/b", &[]).status, 401);
    proxy.open("go");
    assert_eq!(client.reply().ok().text(), "made\n");
}
