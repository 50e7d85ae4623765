//! Gates and secrets belong to the project, and no deployed copy holds them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;

use crate::harness::{Proxy, Reply, Setup, SteadyLoad, is_root, signal};

const NOBODY: u32 = 65534;

fn with_password(proxy: &Proxy, host: &str, password: &str) -> Reply {
    let credentials = format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!(":{password}")));
    proxy.connect().send("GET /env", &[&format!("Host: {host}"), &credentials]).reply()
}

fn restart(proxy: &mut Proxy) {
    signal(proxy.pid(), Signal::TERM);
    proxy.wait_for_exit();
    proxy.restart();
}

/// Makes a folder with the test app and a service file.
fn checkout(proxy: &Proxy, folder: &str, lines: &str) {
    proxy.write(&format!("{folder}/app.yaml"), &format!("entrypoint: ./app\n{lines}"));
    let _ = symlink(proxy.path("app").read_link().unwrap(), proxy.path(folder).join("app"));
}

/// The files in a deployed copy, in order.
fn files_in(proxy: &Proxy, version: &str) -> Vec<String> {
    let copy = proxy.path("state/versions").join(version);
    let entries = walkdir::WalkDir::new(&copy).sort_by_file_name().into_iter().map(Result::unwrap);
    let files = entries.filter(|entry| !entry.file_type().is_dir());
    files.map(|entry| entry.path().strip_prefix(&copy).unwrap().display().to_string()).collect()
}

const QUIET: &str = "per_version: [journal, console]";

#[test]
fn a_password_that_is_added_changed_or_removed_holds_for_every_version() {
    let mut proxy = Proxy::app("", &format!("{QUIET}\nautomatic_scaling: {{max_instances: 2}}"));
    proxy.cli("deploy");
    proxy.cli("deploy");
    let hosts = ["localhost", "v1-dot-default.localhost", "v2-dot-default.localhost"];
    let statuses = |proxy: &Proxy, password| hosts.map(|host| with_password(proxy, host, password).status);
    let set = |proxy: &Proxy, line| {
        proxy
            .write("app.yaml", &format!("entrypoint: ./app \n{QUIET}\nautomatic_scaling: {{max_instances: 2}}\n{line}"))
    };

    set(&proxy, "password: one");
    proxy.cli("reload");
    assert_eq!((statuses(&proxy, ""), statuses(&proxy, "one")), ([401; 3], [200; 3]));

    set(&proxy, "password_file: word");
    proxy.write("word", "two\n");
    restart(&mut proxy);
    assert_eq!((statuses(&proxy, "one"), statuses(&proxy, "two")), ([401; 3], [200; 3]));

    // A deploy from the served folder needs no reload, and a rollback does not undo its gate.
    proxy.write("word", "three\n");
    proxy.cli("deploy");
    proxy.cli("rollback");
    assert_eq!((statuses(&proxy, "two"), statuses(&proxy, "three")), ([401; 3], [200; 3]));

    set(&proxy, "");
    proxy.cli("reload");
    assert_eq!(statuses(&proxy, ""), [200; 3]);
    restart(&mut proxy);
    assert_eq!(statuses(&proxy, ""), [200; 3]);
}

#[test]
fn a_changed_env_file_reaches_running_versions_with_no_build_and_no_failed_request() {
    for scaling in ["", "automatic_scaling: {max_instances: 2}"] {
        let outside = tempfile::tempdir().unwrap();
        let builds = outside.path().join("builds");
        let yaml = format!("{QUIET}\nenv_file: .env\nbuild: echo >>{}\n{scaling}", builds.display());
        let mut proxy = Setup::app("", &yaml).file(".env", "TOKEN=old\nRETIRED=old").start();
        proxy.get("/").ok();
        proxy.cli("deploy");
        proxy.cli("deploy");
        let built = fs::read(&builds).unwrap();
        let load = SteadyLoad::start(proxy.address, "/");
        proxy.write(".env", "TOKEN=new");
        proxy.cli("reload");
        load.replies();
        let is_new = |proxy: &Proxy| {
            let variables = proxy.get("/env").ok().text();
            variables.contains("TOKEN=new") && !variables.contains("RETIRED")
        };
        assert!(is_new(&proxy));
        proxy.cli("rollback");
        assert!(is_new(&proxy));
        assert_eq!(fs::read(&builds).unwrap(), built);
        restart(&mut proxy);
        assert!(is_new(&proxy));
    }
}

#[test]
fn limits_logins_and_internal_reach_a_deployed_version() {
    let static_files = "{url: /files, static_dir: files}";
    let proxy = Setup::app("", &format!("{QUIET}\nhandlers: [{static_files}, {{url: /.*, script: auto}}]"))
        .file("files/a", "a")
        .start();
    proxy.cli("deploy");
    let reload = |lines: &str| {
        proxy.write("app.yaml", &format!("entrypoint: ./app\n{QUIET}\n{lines}"));
        proxy.cli("reload");
    };
    for key in ["rate_limit", "client_rate_limit"] {
        reload(&format!("{key}: 1/h"));
        assert_eq!([proxy.get("/").status, proxy.get("/").status], [200, 429]);
    }
    reload("max_body_size: 2B");
    assert_eq!(proxy.connect().post("/", b"abc").status, 413);

    let remote = || proxy.connect().send("GET /", &["Host: a.example", "X-Forwarded-For: 192.0.2.1"]).reply().status;
    reload("hosts: [a.example]\ninternal: true");
    assert_eq!(remote(), 404);
    reload("hosts: [a.example]");
    assert_eq!(remote(), 200);

    reload("handlers: [{url: '/(admin|files)/.*', script: auto, login: admin}]");
    assert_eq!(["/", "/admin/x", "/files/a"].map(|path| proxy.get(path).status), [200, 401, 401]);
}

#[test]
fn another_checkout_can_add_a_gate_and_cannot_open_one() {
    let proxy = Setup::app("", QUIET).start();
    checkout(&proxy, "work/other", &format!("{QUIET}\npassword: own"));
    proxy.cli("deploy work/other");
    assert!(proxy.cli("reload").contains("default/v2 keeps the password"));
    assert_eq!(proxy.get("/").status, 401);

    proxy.write("app.yaml", &format!("entrypoint: ./app\n{QUIET}\npassword: project"));
    proxy.cli("reload");
    assert_eq!(["own", "project"].map(|word| with_password(&proxy, "localhost", word).status), [401, 200]);
    checkout(&proxy, "work/other", QUIET);
    assert!(proxy.cli("deploy work/other").contains("keeps its password"));
    assert_eq!(proxy.get("/").status, 401);
}

#[test]
fn a_service_outside_the_project_follows_its_own_files_and_stays_shut_without_them() {
    let mut proxy = Proxy::project(
        "services: {default: {entrypoint: ./app}, leaving: {entrypoint: ./app, password: x, per_version: [journal, console]}}",
    );
    let blog = |proxy: &Proxy, lines: &str| {
        checkout(proxy, "blog", &format!("service: blog\n{QUIET}\nexclusive: false\n{lines}"))
    };
    proxy.cli("deploy --service leaving");
    blog(&proxy, "");
    proxy.cli("deploy blog");
    blog(&proxy, "password: one");
    proxy.cli("deploy blog");
    proxy.cli("rollback blog");
    assert_eq!(proxy.get_from("blog.localhost", "/").status, 401);

    blog(&proxy, "");
    proxy.cli("deploy blog --no-promote");
    assert_eq!(proxy.get_from("blog.localhost", "/").status, 401);

    blog(&proxy, "password: two\nenv_file: .env");
    proxy.write("blog/.env", "TOKEN=new");
    proxy.cli("reload");
    fs::remove_dir_all(proxy.path("blog")).unwrap();
    proxy.write("idlewake.yaml", "services: {default: {entrypoint: ./app}}");
    assert!(proxy.cli("reload").contains("`blog` keeps its gates and secrets"));
    restart(&mut proxy);
    assert_eq!(["blog.localhost", "leaving.localhost"].map(|host| proxy.get_from(host, "/").status), [401; 2]);
    assert!(with_password(&proxy, "blog.localhost", "two").text().contains("TOKEN=new"));
}

#[test]
fn a_copy_holds_its_own_service_and_what_is_shared_and_no_key_or_secret() {
    let project = "tls: {certificates: [{cert: cert.pem, key: key.pem}]}
services:
  blog: {file: blog/app.yaml, env_variables: {A: b}}
  shop: {file: shop/app.yaml, password: hush}
  inner: {file: blog/inner/app.yaml}
  twin: {file: blog/twin.yaml}";
    let pair = rcgen::generate_simple_self_signed(["a.example".into()]).unwrap();
    let setup = Setup::new("idlewake.yaml", project)
        .file("cert.pem", &pair.cert.pem())
        .file("keys/real.pem", &pair.signing_key.serialize_pem())
        .file("blog/app.yaml", "entrypoint: ../app\nenv_file: [.env, ../all.env]\npassword: hush")
        .file("blog/.env", "TOKEN=hush")
        .file("blog/code", "")
        .file("blog/twin.yaml", "entrypoint: ../app\npassword_file: word\npersist: [twin.db]")
        .file("blog/word", "hush")
        .file("blog/twin.db", "hush")
        .file("blog/inner/app.yaml", "entrypoint: x")
        .file("blog/inner/code", "")
        .file("all.env", "ALL=hush")
        .file("lib/shared", "")
        .file("shop/app.yaml", "entrypoint: ../app")
        .file("shop/data/orders.json", "hush")
        .file(".gcloudignore", "console\njournal\n.gcloudignore");
    symlink("keys/real.pem", setup.folder().join("key.pem")).unwrap();
    let proxy = setup.with_tls().start();
    proxy.cli("deploy --service blog");
    let mut files = files_in(&proxy, "blog/v2");
    files.retain(|file| file != "blog/journal");
    assert_eq!(files, ["app", "blog/code", "lib/shared"]);
    assert!(with_password(&proxy, "blog.localhost", "hush").text().contains("TOKEN=hush"));
}

#[test]
fn a_folder_that_names_another_project_is_refused_and_another_checkout_is_not() {
    let services = "services: {default: {entrypoint: ./app, per_version: [journal, console]}}";
    for (own, same) in [("project: shop\n", "project: shop\n"), ("project: shop\n", ""), ("", "")] {
        let proxy = Proxy::project(&format!("{own}{services}"));
        checkout(&proxy, "other", "");
        proxy.write("other/idlewake.yaml", &format!("project: blog\n{services}"));
        assert!(proxy.cli_error("deploy other").contains("is project `blog`"));
        assert_eq!(proxy.status().versions.len(), 1);
        proxy.write("other/idlewake.yaml", &format!("{same}{services}"));
        proxy.cli("deploy other");
    }
}

#[test]
fn an_app_cannot_change_its_deployed_settings() {
    let mut proxy = Proxy::app("", &format!("{QUIET}\nenv_variables: {{MODE: deployed}}"));
    proxy.cli("deploy");
    proxy.write("state/versions/default/v2/app.yaml", "entrypoint: ./app\nenv_variables: {MODE: edited}");
    restart(&mut proxy);
    assert!(proxy.get("/env").text().contains("MODE=deployed"));
}

#[test]
fn root_reads_no_setting_through_an_apps_link_to_a_private_file() {
    if !is_root() {
        return;
    }
    let setup = Setup::app("", "").file("private/include.yaml", "env_variables: {A: hush}");
    fs::set_permissions(setup.folder().join("private"), fs::Permissions::from_mode(0o700)).unwrap();
    for (link, target) in [("file", "private/include.yaml"), ("folder", "private")] {
        symlink(target, setup.folder().join(link)).unwrap();
        lchown(setup.folder().join(link), Some(NOBODY), None).unwrap();
    }
    let proxy = setup.start();
    for line in [
        "env_file: file",
        "password_file: folder/include.yaml",
        "waiting_page: file",
        "includes: [folder]",
        "handlers: [{url: /s, static_dir: folder}]",
    ] {
        proxy.write("app.yaml", &format!("entrypoint: ./app\n{line}"));
        assert!(proxy.cli_error("reload").contains("link"), "{line}");
    }
    proxy.write("app.yaml", "entrypoint: ./app\nerror_handlers: [{file: file}]");
    assert!(proxy.cli("reload").contains("error page is not used"));
}
