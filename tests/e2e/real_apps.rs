//! These need outside programs. `.ci/run` installs them, and runs `cargo test -- --ignored`.

use std::collections::HashSet;

use crate::harness::*;

fn scales_out_and_back(example: &str) {
    let file = format!("{}/config/examples/{example}/app.yaml", env!("CARGO_MANIFEST_DIR"));
    let over = "automatic_scaling: {idle_timeout: 500ms}";
    let proxy = Proxy::project(&format!("services:\n  default: {{file: '{file}', {over}}}"));
    assert!(proxy.get("/").ok().text().starts_with("Hello from"));
    let mut greetings = HashSet::new();
    eventually("several instances answer", || {
        greetings.extend(in_parallel(30, |_| proxy.get("/?sleep=0.3").ok().text()));
        greetings.len() > 2
    });
    proxy.wait_for_zero();
}

#[test]
#[ignore = "needs flask and gunicorn"]
fn flask_under_gunicorn_scales_out_and_back() {
    scales_out_and_back("flask");
}

#[test]
#[ignore = "needs node"]
fn node_scales_out_and_back() {
    scales_out_and_back("node");
}

#[test]
#[ignore = "needs flask and gunicorn"]
fn a_slow_import_under_gunicorn_shows_as_loading() {
    let app = "import flask, time\ntime.sleep(1)\napp = flask.Flask('slow')\napp.get('/')(lambda: 'hi')\n";
    let proxy = Setup::new("app.yaml", "entrypoint: gunicorn -b :$PORT main:app").file("main.py", app).start();
    let run: serde_json::Value = serde_json::from_str(&proxy.cli("coldstart default --runs 1 --json")).unwrap();
    assert!(run["phases_ms"]["load"]["p50"].as_f64().unwrap() > 900.0, "{run}");
}
