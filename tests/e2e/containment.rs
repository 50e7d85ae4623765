use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use idlewake::sys::process::children;
use idlewake::version::Phase;
use rustix::process::{Pid, Signal};

use crate::harness::*;

fn variable(reply: &Reply, name: &str) -> Option<String> {
    reply.text().lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.into()))
}

#[test]
fn an_app_gets_its_own_variables_and_none_of_the_proxys_secrets() {
    let setup = Setup::app("", "env_file: .env\npass_env: [SHARED]").file(".env", "TOKEN=a$b\n");
    let proxy = setup.with(|command| command.envs([("SECRET", "x"), ("SHARED", "y"), ("LC_TIME", "C")])).start();
    let reply = proxy.get("/env").ok();
    let values = ["SECRET", "CARGO", "SHARED", "LC_TIME", "TOKEN"].map(|name| variable(&reply, name));
    assert_eq!(values.each_ref().map(Option::as_deref), [None, None, Some("y"), Some("C"), Some("a$b")]);
}

#[test]
fn a_services_instances_share_a_private_temporary_folder_that_outlasts_them() {
    let mut proxy = Proxy::project(
        "services:\n  default: {entrypoint: ./app, manual_scaling: {instances: 2}}\n  other: {entrypoint: ./app}",
    );
    let folder_of = |proxy: &Proxy, host| PathBuf::from(variable(&proxy.get_from(host, "/env"), "TMPDIR").unwrap());
    let [first, second, other] = ["0.localhost", "1.localhost", "other.localhost"].map(|host| folder_of(&proxy, host));
    assert!(first == second && first != other && first.metadata().unwrap().mode() & 0o777 == 0o700);
    std::fs::write(first.join("session"), "").unwrap();
    proxy.cli("scale default 1");
    signal(proxy.pid(), Signal::TERM);
    proxy.wait_for_exit();
    proxy.restart();
    assert!(folder_of(&proxy, "0.localhost").join("session").exists());
}

#[test]
#[ignore = "needs php"]
fn a_php_session_outlasts_a_sleep_and_reaches_every_instance() {
    // Some packages of PHP name a folder for sessions. Its own default is the temporary one.
    let page =
        "<?php session_save_path(''); session_start(); echo $_SESSION['visits'] = ($_SESSION['visits'] ?? 0) + 1;";
    let proxy =
        Setup::new("app.yaml", "runtime: php83\nbasic_scaling: {max_instances: 2}").file("index.php", page).start();
    let first = proxy.get_from("0.localhost", "/").ok();
    let cookie = format!("Cookie: {}", first.header("set-cookie").unwrap().split(';').next().unwrap());
    let visit = |host| proxy.connect().send("GET /", &[host, &cookie]).reply().ok().text();
    assert_eq!(visit("Host: 1.localhost"), "2");
    proxy.cli("sleep default");
    proxy.wait_for_zero();
    assert_eq!(visit("Host: 0.localhost"), "3");
}

#[test]
fn each_instance_has_its_own_unix_socket_which_goes_with_it() {
    let proxy = Proxy::app("", "listen: unix\nmanual_scaling: {instances: 2}");
    let [first, second] = ["0.localhost", "1.localhost"]
        .map(|host| PathBuf::from(variable(&proxy.get_from(host, "/env"), "SOCKET").unwrap()));
    proxy.cli("scale default 1");
    assert!(first.exists() && !second.parent().unwrap().exists());
    signal(proxy.pid(), Signal::KILL);
    eventually("it goes even so", || !first.parent().unwrap().exists());
}

/// A root proxy whose app runs as `nobody`, in a folder that is open to it.
fn as_nobody(yaml: &str) -> Setup {
    let setup = Setup::new("app.yaml", &format!("entrypoint: ./copy\nuser: nobody\n{yaml}"));
    std::fs::copy(setup.folder().join("app"), setup.folder().join("copy")).unwrap();
    std::fs::set_permissions(setup.folder(), PermissionsExt::from_mode(0o777)).unwrap();
    setup
}

#[test]
fn root_gives_an_app_no_folder_behind_a_link_that_is_not_roots() {
    if !is_root() {
        return;
    }
    for name in ["state/data/default", "state/tmp/default"] {
        let proxy = as_nobody("").start();
        let target = proxy.path("target");
        std::fs::create_dir(&target).unwrap();
        std::os::unix::fs::symlink("../../target", proxy.path(name)).unwrap();
        std::os::unix::fs::lchown(proxy.path(name), Some(65534), None).unwrap();
        assert_eq!(proxy.get("/").status, 503);
        proxy.wait_for_log("is a link, which is not followed");
        assert_eq!(target.metadata().unwrap().uid(), 0);

        std::os::unix::fs::lchown(proxy.path(name), Some(0), None).unwrap();
        eventually("root's own link is followed", || proxy.get("/").status == 200);
        assert_ne!(target.metadata().unwrap().uid(), 0);
    }
}

#[test]
fn root_is_not_led_to_another_socket_by_a_link_in_place_of_the_apps() {
    if !is_root() {
        return;
    }
    let proxy = as_nobody("listen: unix").start();
    let reply = proxy.get("/env").ok();
    let socket = variable(&reply, "SOCKET").unwrap();
    let roots = std::os::unix::net::UnixListener::bind(proxy.path("roots.sock")).unwrap();
    roots.set_nonblocking(true).unwrap();
    std::fs::remove_file(&socket).unwrap();
    std::os::unix::fs::symlink(proxy.path("roots.sock"), &socket).unwrap();
    // Several at once need new connections.
    in_parallel(4, |_| assert_eq!(proxy.get("/?sleep=100").pid(), reply.pid()));
    assert!(roots.accept().is_err());
}

#[test]
fn an_app_inherits_no_stray_descriptor_and_no_blocked_signal() {
    let proxy = Setup::new("app.yaml", "entrypoint: sleep 600\nmanual_scaling: {instances: 2}")
        .wrapped("exec 7</dev/null; exec")
        .start();
    eventually("both run", || proxy.version().instances.iter().all(|instance| instance.pid.is_some()));
    let pid = proxy.version().instances[1].pid.unwrap();
    // The loader has files open for a moment.
    eventually("only the standard three are open", || {
        std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() == 3
    });
    assert_eq!(process_figure(pid, "SigBlk"), 0);
}

#[test]
fn an_instance_over_its_memory_is_drained_and_replaced_and_one_with_no_limit_is_not() {
    let proxy =
        Proxy::project("services:\n  default: {entrypoint: './app; true', memory: 60MB}\n  free: {entrypoint: ./app}");
    let free = proxy.get_from("free.localhost", "/?grow=80").pid();
    let mut running = proxy.begin("/?gate=go");
    proxy.wait_for("GET /?gate=go", 1);
    let bloated = proxy.get("/?grow=80").pid();
    proxy.wait_for_log("over its memory limit of 60 MB");
    proxy.open("go");
    assert_eq!(running.reply().pid(), bloated);
    assert_ne!(proxy.get("/").pid(), bloated);
    eventually("it is measured", || proxy.status().versions[1].instances[0].memory_bytes > Some(80 << 20));
    assert_eq!(proxy.get_from("free.localhost", "/").pid(), free);
}

#[test]
fn measured_cpu_adds_instances() {
    let proxy = Setup::new(
        "app.yaml",
        "entrypoint: ./app; true\nautomatic_scaling: {target_cpu_utilization: 0.05, max_instances: 2}",
    )
    .start();
    let mut busy = proxy.begin("/?burn_until=go");
    proxy.wait_for_log("is over target_cpu_utilization");
    proxy.open("go");
    busy.reply().ok();
}

#[test]
fn the_budget_evicts_standby_then_idle_instances_and_then_holds_scale_out() {
    let proxy = Proxy::project(
        "memory_budget: 280MB
services:
  default: {entrypoint: ./app --on-start grow=70, warmup_path: /_ah/warmup, automatic_scaling: {max_concurrent_requests: 1, max_instances: 20}}
  frozen: {entrypoint: ./app --on-start grow=70, standby: 1}
  idle: {entrypoint: ./app --on-start grow=70, warmup_path: /_ah/warmup}",
    );
    proxy.cli("wake idle");
    proxy.cli("wake default");
    let is_measured = |version: &idlewake::version::VersionStatus| {
        version.instances.first().is_some_and(|instance| instance.memory_bytes > Some(70 << 20))
    };
    eventually("all are measured", || proxy.status().versions.iter().all(is_measured));
    let clients: Vec<_> = (0..5).map(|_| proxy.begin("/?gate=go")).collect();
    proxy.wait_for("GET /?gate=go", 3);
    proxy.wait_for_log("scale-out is held back");
    let evictions: Vec<_> = proxy
        .cli("events")
        .lines()
        .filter(|line| line.contains("memory_budget is short"))
        .map(|line| line.contains("frozen/"))
        .collect();
    assert_eq!((evictions, proxy.count(Phase::Serving)), (vec![true, false], 3));
    proxy.get_from("idle.localhost", "/").ok();
    proxy.open("go");
    for mut client in clients {
        client.reply().ok();
    }
}

#[test]
fn a_used_up_quota_takes_the_version_down() {
    let proxy = Proxy::app("", "instance_hours: 0.0005");
    proxy.get("/").ok();
    proxy.wait_for_zero();
    assert_eq!(proxy.get("/").refusal(), (503, "over_quota"));
}

#[test]
fn running_out_of_descriptors_is_survived_and_is_no_crash_of_the_app() {
    let proxy = Setup::app("", "").wrapped("ulimit -n 64; exec").start();
    let mut crowd: Vec<_> = (0..200).map(|_| proxy.connect()).collect();
    proxy.wait_for_log("cannot accept connections");
    let mut first = crowd.remove(0);
    first.send("GET /", &[]);
    proxy.wait_for_log("cannot start it for now");
    drop(crowd);
    first.reply().ok();
    assert!(proxy.version().last_failure.is_none() && proxy.console().matches("cannot accept").count() < 4);
}

#[test]
fn the_soft_descriptor_limit_is_raised_for_us_and_not_for_apps() {
    let proxy =
        Setup::new("app.yaml", "entrypoint: echo limit $(ulimit -n); ./app").wrapped("ulimit -Sn 64; exec").start();
    let mut crowd: Vec<_> = (0..200).map(|_| proxy.connect()).collect();
    crowd[199].get("/").ok();
    proxy.wait_for_log("| limit 64");
}

#[test]
fn root_can_run_an_app_as_another_user_and_nobody_else_can() {
    if !is_root() {
        return assert!(Setup::app("", "user: root").refusal().contains("only root can run an app as `root`"));
    }
    assert!(Setup::app("", "user: no-such-user").refusal().contains("there is no user"));
    let with_mode = |mode| {
        let setup = Setup::new("app.yaml", "entrypoint: ./copy --bind 0.0.0.0\nuser: nobody");
        std::fs::copy(setup.folder().join("app"), setup.folder().join("copy")).unwrap();
        std::fs::set_permissions(setup.folder(), PermissionsExt::from_mode(mode)).unwrap();
        setup
    };
    assert!(with_mode(0o700).refusal().contains("user `nobody` may not enter"));
    let proxy = with_mode(0o777).start();
    let reply = proxy.get("/env");
    let uid = process_figure(reply.pid(), "Uid");
    assert!(uid != 0 && process_figure(reply.pid(), "Gid") != 0 && process_figure(reply.pid(), "Groups") != 0);
    assert_eq!(
        ["DATA_DIR", "TMPDIR"].map(|name| std::fs::metadata(variable(&reply, name).unwrap()).unwrap().uid()),
        [uid; 2]
    );
}

#[test]
#[ignore = "binds every interface, so needs a network namespace"]
fn root_must_name_a_user_to_face_the_network() {
    let public = |yaml| Setup::app("", yaml).arguments("--listen 0.0.0.0:0");
    if is_root() {
        assert!(public("").refusal().contains("add `user: NAME`"));
        let setup = public("");
        let doctor = setup.command("doctor --listen 0.0.0.0:0").output().unwrap();
        assert!(String::from_utf8_lossy(&doctor.stdout).contains("add `user: NAME`"));
    }
    public(if is_root() { "user: root" } else { "" }).start().get("/").ok();
}

#[test]
#[ignore = "needs unshare"]
fn as_pid_1_the_proxy_leaves_no_zombie() {
    let proxy = Setup::app("", "").wrapped("exec unshare --map-root-user --pid --kill-child --mount-proc").start();
    proxy.get("/").ok();
    let init = children(Pid::from_raw(proxy.pid().cast_signed()).unwrap())[0];
    // Its keeper falls to the proxy, and then ends.
    rustix::process::kill_process(children(init)[0], Signal::KILL).unwrap();
    proxy.cli("sleep default");
    eventually("every child is reaped", || children(init).is_empty());
    proxy.get("/").ok();
}
