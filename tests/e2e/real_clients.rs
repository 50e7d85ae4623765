//! Other people's clients and servers. `.ci/run` installs them.

use std::process::Command;

use crate::harness::*;

const OUTSIDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside");

/// Both output streams, and whether it succeeded.
fn run(proxy: &Proxy, script: &str) -> (String, bool) {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("exec 2>&1; {script}")])
        .current_dir(proxy.path(""))
        .env("CA", proxy.cli("trust --path").trim());
    let output = command
        .env("PLAIN", proxy.address.port().to_string())
        .env("TLS", proxy.tls_address().port().to_string())
        .output()
        .unwrap();
    (String::from_utf8_lossy(&output.stdout).into(), output.status.success())
}

#[test]
#[ignore = "needs curl and nghttp"]
fn curl_and_nghttp_get_through_by_every_protocol() {
    let proxy = Setup::app("", "").with_tls().start();
    std::fs::write(proxy.path("upload"), vec![b'x'; 3_000_000]).unwrap();
    let curl =
        "curl -sS --cacert $CA --data-binary @upload -o /dev/null -w '%{http_version} %{http_code} %{size_download}'";
    for (arguments, version) in [
        ("https://v1.default.localhost:$TLS/body", "2"),
        ("--http1.1 --tls-max 1.2 https://localhost:$TLS/body", "1.1"),
        ("--http2-prior-knowledge http://localhost:$PLAIN/body", "2"),
        ("--http2 http://localhost:$PLAIN/body", "1.1"),
    ] {
        assert_eq!(run(&proxy, &format!("{curl} {arguments}")), (format!("{version} 200 3000000"), true));
    }
    for url in ["https://127.0.0.1:$TLS", "http://127.0.0.1:$PLAIN"] {
        let (frames, succeeded) = run(&proxy, &format!("nghttp -nv -m 20 {url}/"));
        assert!(succeeded && frames.matches(":status: 200").count() == 20, "{frames}");
    }
}

#[test]
#[ignore = "needs grpcurl and Python's grpcio"]
fn grpcurl_wakes_a_real_grpc_server() {
    let proxy = Setup::new("app.yaml", &format!("entrypoint: python3 {OUTSIDE}/grpc_server.py\nprotocol: h2c"))
        .with_tls()
        .start();
    for target in ["-plaintext localhost:$PLAIN", "-cacert $CA localhost:$TLS"] {
        // Reflection is a stream in both directions.
        let (answer, succeeded) = run(&proxy, &format!("grpcurl -max-time 30 {target} grpc.health.v1.Health/Check"));
        assert!(succeeded && answer.contains("SERVING"), "{answer}");
        let (error, _) =
            run(&proxy, &format!(r#"grpcurl -d '{{"service": "nope"}}' {target} grpc.health.v1.Health/Check"#));
        assert!(error.contains("Code: NotFound"), "{error}");
        let (stream, _) = run(&proxy, &format!("grpcurl -max-time 3 {target} grpc.health.v1.Health/Watch"));
        assert!(stream.contains("SERVING") && stream.contains("DeadlineExceeded"), "{stream}");
        proxy.cli("sleep default");
    }
}

#[test]
#[ignore = "needs vite, playwright-core and chromium"]
fn vites_hot_reload_works_in_chromium_over_https() {
    let setup = Setup::new("app.yaml", "entrypoint: vite --port $PORT")
        .file("index.html", "<body><script type=module src=/main.js></script>");
    let proxy =
        setup.file("main.js", "document.body.textContent = 'before'; import.meta.hot.accept();").with_tls().start();
    assert_eq!(
        run(&proxy, &format!("node {OUTSIDE}/hot_reload.cjs https://default.localhost:$TLS/")),
        ("h2 true\n".into(), true)
    );
}
