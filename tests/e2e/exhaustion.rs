//! What apps exhaust, kill or flood does not reach the proxy or other apps.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;

use crate::harness::*;

/// Forks until it is refused, at most 200 times, and takes any place that comes free. Its children ignore SIGTERM.
const HOG: &str = r#"
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
int main(void) {
    int forks = 0, told = 0;
    signal(SIGTERM, SIG_IGN);
    while (forks < 200) {
        int child = fork();
        if (child == 0) { setsid(); sleep(120); return 0; }
        if (child > 0) { forks++; continue; }
        if (!told++) { puts("refused"); fflush(stdout); }
        usleep(1000);
    }
    sleep(120);
}"#;

/// Runs `script`, and then the test app.
fn after(script: &str, yaml: &str) -> Setup {
    Setup::new("app.yaml", &format!("entrypoint: sh start.sh\n{yaml}"))
        .file("start.sh", &format!("{script}\nexec ./app"))
}

#[test]
#[ignore = "needs unshare, prlimit and setpriv"]
fn with_the_process_limit_used_up_the_proxy_takes_commands_and_stops_the_culprit() {
    // The test app would crash for want of a thread.
    let project = "services:
  default: {entrypoint: ./app --single-threaded}
  late: {entrypoint: ./app}
  hog: {entrypoint: ./hog, http: false, stop_grace: 100ms}";
    let setup = Setup::new("idlewake.yaml", project)
        .file("cron.yaml", "cron:\n- {url: /job, schedule: every 24 hours}")
        .file("hog.c", HOG);
    let folder = setup.folder().to_owned();
    assert!(Command::new("cc").args(["-o", "hog", "hog.c"]).current_dir(&folder).status().unwrap().success());
    // The limit does not bind root, and another user may not reach the build folder.
    fs::copy(folder.join("app"), folder.join("copy")).unwrap();
    fs::rename(folder.join("copy"), folder.join("app")).unwrap();
    fs::copy(binary_path(), folder.join("idlewake")).unwrap();
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    let uid = 2_000_000 + std::process::id();
    let apart = if is_root() {
        format!("setpriv --reuid {uid} --regid {uid} --clear-groups")
    } else {
        "unshare --user --map-current-user".into()
    };
    let mut proxy = setup.wrapped(&format!("shift; exec {apart} prlimit --nproc=40 ./idlewake")).start();
    let app = proxy.get("/").pid();
    proxy.try_cli("wake hog");
    proxy.wait_for_log("| refused");

    proxy.cli("reload");
    proxy.cli("cron run /job");
    proxy.wait_for("GET /job", 1);
    let mut waiting = proxy.connect();
    waiting.send("GET /", &["Host: late.localhost"]);
    proxy.wait_for_log("cannot start it for now");
    assert!(proxy.cli_error("wake late").contains("limit of processes"));
    assert_eq!(proxy.get("/").pid(), app);
    proxy.cli("stop hog");
    waiting.reply().ok();
    signal(proxy.pid(), Signal::TERM);
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn the_thread_for_blocking_work_is_there_from_the_start_and_stays() {
    let proxy = Proxy::app("", "");
    let threads = process_figure(proxy.pid(), "Threads");
    let has_pool = || {
        let tasks = fs::read_dir(format!("/proc/{}/task", proxy.pid())).unwrap();
        tasks
            .flatten()
            .any(|task| fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name.starts_with("tokio")))
    };
    // By default, tokio ends an idle thread after 10 s.
    holds_for(11_000, "the pool has a thread", has_pool);
    assert_eq!(process_figure(proxy.pid(), "Threads"), threads);
}

#[test]
fn an_app_that_signals_its_parent_or_its_group_harms_nothing() {
    let signals = "HUP INT QUIT USR1 USR2 ALRM TERM";
    let script = format!("trap '' {signals}; for s in {signals} STOP; do kill -$s $1; done; kill -TERM 0; trap - TERM");
    let setup = Setup::new("app.yaml", "entrypoint: exec sh start.sh $PPID");
    let proxy = setup.file("start.sh", &format!("{script}\nexec ./app")).start();
    let app = proxy.get("/").ok().pid();
    proxy.cli("stop default");
    assert!(!exists(app) && proxy.version().last_failure.is_none());
}

#[test]
fn a_stopped_spawner_or_keeper_is_continued() {
    let proxy = Proxy::app("", "");
    let app = proxy.get("/").pid();
    let keeper = process_figure(app, "PPid");
    signal(process_figure(keeper, "PPid"), Signal::STOP);
    signal(keeper, Signal::STOP);
    proxy.cli("sleep default");
    assert_ne!(proxy.get("/").ok().pid(), app);
}

#[test]
fn a_log_that_can_grow_no_more_costs_only_lines() {
    let setup = after("yes a line of some length, to fill the file | head -n 5000", "");
    let proxy = setup.wrapped("ulimit -f 400; exec").start();
    proxy.get("/").ok();
    eventually("lines are dropped", || !proxy.cli("metrics").contains("dropped_total{log=\"file\"} 0\n"));
    proxy.get("/").ok();
    eventually("the lines in memory go on", || proxy.cli("logs -n 50").contains("| listening"));
}

#[test]
fn endless_output_holds_up_no_command_and_no_other_service() {
    for flood in ["yes ''", "cat /dev/zero"] {
        let project = format!(
            "services:\n  default: {{entrypoint: ./app}}\n  loud: {{entrypoint: \"{flood}\", http: false, manual_scaling: {{instances: 2}}}}"
        );
        let proxy = Proxy::project(&project);
        eventually("it floods", || proxy.cli("logs loud -n 1").contains(" | "));
        proxy.get("/").ok();
        proxy.cli("stop loud");
        assert!(proxy.cli("logs default").contains("| listening"), "{flood}");
    }
}

#[test]
fn a_flood_erases_no_other_service_from_memory_or_from_the_files() {
    let project = "services:
  default: {entrypoint: ./app}
  loud: {entrypoint: sh loud.sh, http: false}";
    let old_line = |service: &str, message: &str| {
        let fields =
            format!(r#""service":"{service}","version":"v1","instance":1,"kind":"output","message":"{message}""#);
        format!("{{\"time\":\"2027-01-01T00:00:00Z\",{fields}}}\n")
    };
    let quiet_line = old_line("default", "long ago");
    let noise = old_line("loud", &"0".repeat(8000));
    // The flood has gone on for a while, so the quiet line is in the oldest file.
    let proxy = Setup::new("idlewake.yaml", project)
        .file("loud.sh", "exec yes $(printf %08000d 0)")
        .file("state/logs/idlewake.log.4", &(quiet_line.clone() + &noise.repeat(1400)))
        .file("state/logs/idlewake.log", &noise.repeat(600))
        .with(|command| command.stdout(std::process::Stdio::null()))
        .start();
    proxy.get("/").ok();
    proxy.cli("wake loud");
    let archive = proxy.path("state/logs/idlewake.log.5");
    eventually("the oldest file has gone", || archive.exists());
    proxy.cli("stop loud");

    let archive = fs::read_to_string(archive).unwrap();
    assert!(archive.len() <= 10 << 20 && archive.starts_with(&quiet_line));
    assert!(proxy.cli("logs default").contains("| listening"));
    assert!(proxy.cli("logs loud -n 10000").contains("* starting"));
}

#[test]
fn an_app_far_over_its_memory_is_killed_though_a_request_runs() {
    let proxy = Proxy::app("", "memory: 50MB");
    let mut running = proxy.begin("/?gate=never");
    proxy.wait_for("GET /?gate=never", 1);
    let app = proxy.version().instances[0].pid.unwrap();
    let mut growing = proxy.connect();
    growing.send("POST /?grow=300", &["Content-Length: 0"]);
    eventually("it is gone", || !exists(app));
    proxy.wait_for_log("twice its memory limit of 50 MB");
    proxy.open("never");
    running.reply();
    assert_ne!(proxy.get("/").ok().pid(), app);
}

#[test]
fn an_app_far_over_its_memory_is_killed_as_it_boots_or_stops() {
    let grow = "dd if=/dev/zero bs=300M count=1 | sleep 600";
    let limits = "memory: 50MB\nstop_grace: 10m\nstart_timeout: 10m";
    let booting = after(&format!("trap '' TERM; {grow}"), limits).start();
    let _waiting = booting.begin("/");
    booting.wait_for_log("twice its memory limit");

    let stopping = after(&format!("trap '{grow}' TERM; ./app & wait; exit"), limits).start();
    stopping.get("/").ok();
    stopping.cli("stop default");
    stopping.wait_for_log("twice its memory limit");
}

#[test]
fn a_build_may_pass_the_apps_memory_limit() {
    let build = "build: (dd if=/dev/zero bs=150M count=1 || touch failed) | (sleep 1; cat > /dev/null)";
    let proxy = Proxy::app("", &format!("memory: 50MB\n{build}"));
    proxy.get("/").ok();
    assert!(!proxy.path("failed").exists());
}

#[test]
fn an_app_that_binds_without_end_gets_few_notices_and_can_be_stopped() {
    const BINDER: &str = "
#include <netinet/in.h>
#include <unistd.h>
int main(void) {
    struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    alarm(60);
    for (int count = 0;; count++) {
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        bind(listener, (struct sockaddr *)&any_port, sizeof any_port);
        listen(listener, 1);
        if (count >= 100) close(listener);
    }
}";
    let setup = Setup::new("app.yaml", "entrypoint: ./binder\nmanual_scaling: {instances: 1}").file("binder.c", BINDER);
    let compiled = Command::new("cc").args(["-o", "binder", "binder.c"]).current_dir(setup.folder()).status();
    assert!(compiled.unwrap().success());
    let proxy = setup.start();
    let notices = || proxy.cli("events").matches("it listens on port").count();
    eventually("it is noticed", || notices() >= 10);
    proxy.cli("stop default");
    assert_eq!(notices(), 10);
}
