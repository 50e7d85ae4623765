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

pub const DJANGO_VIEWS: &str = "
from django.contrib.auth.models import Group
from django.http import HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
import uuid
urlpatterns = [
    path('add', csrf_exempt(lambda request: HttpResponse(Group.objects.create(name=uuid.uuid4().hex).id))),
    path('', lambda request: HttpResponse(Group.objects.count())),
]
";

#[test]
#[ignore = "needs Django"]
fn django_keeps_every_row_across_deploys_and_rollbacks() {
    let setup = Setup::running("serve").file("requirements.txt", "django");
    let shell = |script| {
        assert!(
            std::process::Command::new("sh")
                .args(["-c", script])
                .current_dir(setup.folder())
                .output()
                .unwrap()
                .status
                .success()
        )
    };
    shell("django-admin startproject shop . && python3 manage.py migrate");
    let setup = setup.file("shop/urls.py", DJANGO_VIEWS);
    let developing = crate::developing::Run::start(&setup, &["python3", "manage.py", "runserver"]);
    assert_eq!(developing.get("/").ok().text(), "0");
    drop(developing);
    // Its socket goes before its lock does.
    let is_free = || std::fs::File::open(setup.folder().join("state")).unwrap().try_lock().is_ok();
    crate::harness::eventually("its proxy has gone", || !setup.folder().join("state/admin.sock").exists() && is_free());

    assert!(setup.command("init").output().unwrap().status.success());
    let proxy = setup.start();
    proxy.cli("wake default");
    let load = crate::harness::SteadyLoad::start(proxy.address, "/add");
    proxy.cli("deploy");
    proxy.write("shop/wsgi.py", "import no_such_module");
    assert!(proxy.cli_error("deploy").contains("No module named 'no_such_module'"));
    std::fs::copy(proxy.path("state/versions/default/v2/shop/wsgi.py"), proxy.path("shop/wsgi.py")).unwrap();
    proxy.cli("rollback");
    let added = load.replies().len();
    assert_eq!(proxy.get("/").text(), added.to_string());
}

#[test]
#[ignore = "needs Vite"]
fn vite_runs_with_no_file_and_no_port() {
    let setup = Setup::running("run")
        .file("package.json", r#"{"scripts": {"dev": "vite"}}"#)
        .file("index.html", "<p>hello</p>");
    let run = crate::developing::Run::start(&setup, &["--", "npm", "run", "dev", "--no-update-notifier"]);
    assert!(run.get("/").ok().text().contains("/@vite/client"));
}
