//! What apps write, through deploys, rollbacks and pruning.

use std::fs;

use crate::harness::{Proxy, Setup, eventually};

fn project(persist: &str) -> String {
    format!("keep_versions: 1\nservices:\n  default: {{entrypoint: ./app, per_version: journal, persist: [{persist}]}}")
}

#[test]
fn a_database_beside_the_code_stops_a_deploy_until_it_is_shared() {
    let proxy = Setup::new("idlewake.yaml", &project("")).file("shop", "SQLite format 3\0").start();
    proxy.get("/?append=uploads/a.png").ok();
    let refusal = proxy.cli_error("deploy");
    assert!(refusal.contains("\n  persist: [shop, uploads/]\n"), "{refusal}");
    proxy.write("idlewake.yaml", &project("shop, uploads/"));
    proxy.cli("deploy");
    proxy.get("/?append=uploads/a.png").ok();
    assert_eq!(fs::read_to_string(proxy.path("uploads/a.png")).unwrap(), "xx");
}

#[test]
fn what_a_copy_wrote_is_found_shared_and_outlasts_the_copy() {
    let proxy = Proxy::project(&project(""));
    proxy.cli("deploy");
    proxy.get("/?append=rows").ok();
    assert!(proxy.cli_error("deploy").contains("persist: [rows]"));
    assert!(proxy.cli("rollback").contains("warning: default/v2 has written"));
    assert!(proxy.cli_error("delete default/v2").contains("--force"));
    proxy.cli("traffic default v2");

    proxy.write("idlewake.yaml", &project("rows"));
    for _ in 0..3 {
        proxy.cli("deploy");
        proxy.get("/?append=rows").ok();
    }
    assert!(!proxy.path("state/versions/default/v2/idlewake.yaml").exists());
    proxy.cli("rollback");
    proxy.cli("traffic default v1");
    assert_eq!(proxy.get("/?file=rows").text(), "xxxx");
}

#[test]
fn a_file_that_an_app_unpacks_with_an_old_date_is_data_too() {
    let proxy = Proxy::project(&project(""));
    proxy.cli("deploy");
    let file = fs::File::create(proxy.path("state/versions/default/v2/unpacked")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(proxy.cli_error("deploy").contains("persist: [unpacked]"));
}

#[test]
fn a_tools_output_is_not_data_but_a_folder_of_the_same_name_may_be() {
    for (folder, manifest) in [("vendor", "composer.json"), ("build", "build.gradle"), ("target", "pom.xml")] {
        let proxy = Proxy::project(&project(""));
        proxy.get(&format!("/?append={folder}/rows.json")).ok();
        assert!(proxy.cli_error("deploy").contains(&format!("{folder}/rows.json")));
        proxy.write(manifest, "");
        proxy.cli("deploy");
    }
}

#[test]
fn a_new_database_is_seeded_with_its_log() {
    let yaml = "service: api\nhandlers: [{url: /, static_dir: .}]\npersist: [rows.db]";
    let proxy =
        Setup::app("", "").file("new/api.yaml", yaml).file("new/rows.db", "a").file("new/rows.db-wal", "b").start();
    proxy.cli("deploy new/api.yaml");
    let home = proxy.path("state/persisted/api");
    assert_eq!(["rows.db", "rows.db-wal"].map(|name| fs::read_to_string(home.join(name)).unwrap()), ["a", "b"]);
    assert_eq!(home.read_dir().unwrap().count(), 2);
}

#[test]
fn a_file_that_is_saved_by_renaming_keeps_its_changes() {
    let proxy = Setup::new("idlewake.yaml", &project("rows")).file("rows", "").start();
    for change in ["deploy", "deploy", "rollback", "rollback"] {
        proxy.cli(change);
        proxy.get("/?append=rows&by_renaming").ok();
    }
    assert_eq!(proxy.get("/?file=rows").text(), "xxxx");
}

#[test]
fn a_deployed_service_has_its_data_and_its_files_after_a_restart() {
    let yaml = "service: api\nentrypoint: exec ./app\npersist: [journal, files/]\nhandlers: [{url: /files, static_dir: files}, {url: /.*, script: auto}]";
    let mut proxy = Setup::app("", "").file("new/api.yaml", yaml).file("new/files/seed", "s").start();
    std::os::unix::fs::symlink("../app", proxy.path("new/app")).unwrap();
    proxy.cli("deploy new/api.yaml");
    proxy.get_from("api.localhost", "/?append=files/seed").ok();
    proxy.cli("deploy new/api.yaml");
    fs::remove_dir_all(proxy.path("new")).unwrap();
    crate::harness::signal(proxy.pid(), rustix::process::Signal::TERM);
    proxy.wait_for_exit();
    fs::write(proxy.path("state/versions/api/v2/api.yaml"), "not: valid").unwrap();
    proxy.restart();
    assert_eq!(proxy.get_from("api.localhost", "/files/seed").text(), "sx");
    eventually("the broken copy says why", || proxy.cli("status api/v2").contains("unknown key `not`"));
}
