//! The `release` command: when it runs, what it sees, and what its failure does.

use idlewake::version::VersionState;
use rustix::process::Signal;

use crate::harness::{Proxy, Setup, eventually, exists, holds_for, signal};

const NOTING: &str = "persist: [journal]\nrelease: echo $$ released $GAE_VERSION >>journal\n";

fn releases(proxy: &Proxy) -> Vec<String> {
    proxy.story().iter().filter_map(|event| event.strip_prefix("released ")).map(String::from).collect()
}

fn restart_proxy(proxy: &mut Proxy) {
    signal(proxy.pid(), Signal::TERM);
    proxy.wait_for_exit();
    proxy.restart();
}

#[test]
#[ignore = "needs curl"]
fn the_first_requests_wait_for_a_release_that_calls_what_the_service_uses() {
    let proxy = Proxy::project(
        "services:
  default:
    entrypoint: ./app --needs migrated
    uses: [db]
    release: |
      until [ -e go ]; do sleep 0.02; done
      curl -sf --noproxy '*' $IDLEWAKE_URL_DB/migrate >migrated
  db: {entrypoint: ./app}",
    );
    let mut waiting = proxy.begin("/");
    holds_for(200, "the version waits", || proxy.version().state == VersionState::Building);
    proxy.open("go");
    waiting.reply().ok();
    assert_eq!(proxy.noted("GET /migrate"), 1);
}

#[test]
#[ignore = "needs curl"]
fn a_release_reaches_a_database_that_comes_with_the_same_change() {
    let with_database = "services:
  default:
    entrypoint: ./app
    persist: [journal]
    uses: [db]
    release: curl -sSf --noproxy '*' $IDLEWAKE_HOST_DB:$IDLEWAKE_PORT_DB/migrate
  db: {entrypoint: ./app, protocol: tcp}";
    for command in ["reload", "deploy"] {
        let proxy = Proxy::project("services: {default: {entrypoint: ./app, persist: [journal]}}");
        proxy.get("/").ok();
        proxy.write("idlewake.yaml", with_database);
        proxy.cli(command);
        assert!(proxy.cli("logs default").contains("| GET /migrate"), "{command}");
    }
}

#[test]
fn an_edit_under_watch_is_released_once() {
    let proxy = Setup::app("", NOTING).arguments("--watch").start();
    proxy.get("/").ok();
    proxy.write("models.py", "edited");
    proxy.wait_for_log("default/v1 is replaced");
    holds_for(500, "no other release follows", || releases(&proxy).len() == 2);
}

#[test]
fn a_deployed_version_is_released_once_and_the_folder_only_when_it_has_traffic() {
    let mut proxy = Setup::app("", &format!("{NOTING}env_file: .env")).file(".env", "A=1").start();
    proxy.get("/").ok();
    proxy.write(".env", "A=2");
    proxy.cli("reload");
    proxy.cli("deploy");
    proxy.cli("deploy");
    assert_eq!(releases(&proxy), ["v1", "v2", "v3"]);

    proxy.write("app.yaml", &format!("entrypoint: ./app --boot 1\n{NOTING}env_file: .env"));
    proxy.write(".env", "A=3");
    proxy.cli("reload");
    restart_proxy(&mut proxy);
    proxy.cli("rollback");
    proxy.cli("sleep default");
    proxy.get("/").ok();
    assert_eq!(releases(&proxy), ["v1", "v2", "v3"]);

    proxy.cli("traffic default v1");
    assert_eq!(releases(&proxy), ["v1", "v2", "v3", "v1"]);
}

#[test]
fn the_folder_is_released_again_at_a_reload_and_at_a_start_unless_it_is_stopped() {
    let mut proxy = Proxy::app("", NOTING);
    proxy.wait_for("released v1", 1);
    proxy.write("app.yaml", &format!("entrypoint: ./app --boot 1\n{NOTING}"));
    proxy.cli("reload");
    proxy.cli("reload");
    assert_eq!(releases(&proxy).len(), 2);
    restart_proxy(&mut proxy);
    proxy.cli("stop default");
    assert_eq!(releases(&proxy).len(), 3);
    restart_proxy(&mut proxy);
    assert_eq!(proxy.get("/").status, 503);
    assert_eq!(releases(&proxy).len(), 3);
    proxy.cli("start default");
    assert_eq!(releases(&proxy).len(), 4);
}

#[test]
fn a_release_that_fails_or_takes_too_long_changes_nothing() {
    let proxy = Proxy::app("", "exclusive: false\npersist: [journal]");
    let old = proxy.get("/").pid();
    let cases = [
        ("'echo no such table; false; echo unreached'", "failed: exit status 1\n  | no such table\n"),
        ("read answer", "exit status 1"),
        ("{command: 'sleep 600 & echo $! slow >>journal; wait', timeout: 500ms}", "its timeout of 500"),
    ];
    for (release, expected) in cases {
        proxy
            .write("app.yaml", &format!("entrypoint: ./app\nexclusive: false\npersist: [journal]\nrelease: {release}"));
        for command in ["deploy", "reload"] {
            let error = proxy.cli_error(command);
            assert!(error.contains(expected) && !error.contains("unreached"), "{error}");
            assert_eq!(proxy.get("/").pid(), old);
            assert_eq!(proxy.status().versions.len(), 1);
        }
    }
    assert!(proxy.journal().iter().all(|(pid, event)| event != "slow" || !exists(*pid)));
}

#[test]
fn an_exclusive_app_has_ended_before_the_release_and_comes_back_if_that_fails() {
    let yaml =
        "entrypoint: flock -n $DATA_DIR/lock ./app\npersist: [journal]\nrelease: flock -n $DATA_DIR/lock test ! -e bad";
    let proxy = Setup::new("app.yaml", yaml).start();
    proxy.get("/").ok();
    proxy.cli("deploy");
    proxy.open("bad");
    assert!(proxy.cli_error("deploy").contains("the release command of default/v3 failed"));
    assert!(proxy.get("/env").text().contains("GAE_VERSION=v2"));
}

#[test]
#[ignore = "needs curl"]
fn a_failed_first_release_is_shown_can_be_looked_into_and_is_tried_again_with_a_mended_dependency() {
    let yaml = |build| {
        format!(
            "services:
  default: {{entrypoint: ./app, uses: [db], release: \"curl -sSf --noproxy '*' $IDLEWAKE_URL_DB\"}}
  db: {{entrypoint: ./app, build: {build}}}"
        )
    };
    let proxy = Proxy::project(&yaml("exit 1"));
    eventually("the release has failed", || proxy.version().state == VersionState::CannotRun);
    let obstacle = proxy.version().obstacle.unwrap();
    assert!(obstacle.contains("its release command failed") && obstacle.contains("| curl"), "{obstacle}");
    proxy.cli("exec default -- true");
    proxy.write("idlewake.yaml", &yaml("exit 0"));
    proxy.cli("reload");
    proxy.get("/").ok();
}

#[test]
fn what_a_release_makes_is_not_stranded_but_data_that_it_only_changes_is() {
    let yaml = "persist: [journal]\nrelease: mkdir -p made; echo $$ >made/$$; [ ! -e book ] || echo migrated >>book";
    let mut proxy = Setup::app("", yaml).file(".gcloudignore", "made/\nbook\n").start();
    proxy.get("/").ok();
    proxy.cli("exec default -- touch book");
    restart_proxy(&mut proxy);
    proxy.get("/").ok();
    let refusal = proxy.cli_error("deploy");
    assert!(refusal.contains("persist: [journal, book]"), "{refusal}");

    std::fs::remove_file(proxy.path("book")).unwrap();
    proxy.cli("deploy");
    proxy.cli("deploy");
    proxy.cli("delete default/v2");
}
