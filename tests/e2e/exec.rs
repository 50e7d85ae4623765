//! `idlewake exec` and `idlewake restart`.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;

use crate::harness::{Proxy, Setup, SteadyLoad, binary_path, eventually, exists, holds_for, signal};

fn shell(proxy: &Proxy, target: &str, script: &str) -> Command {
    let mut command = proxy.command(&format!("exec {target} -- sh -c"));
    command.arg(script).stdin(Stdio::null());
    command
}

#[track_caller]
fn output_of(proxy: &Proxy, target: &str, script: &str) -> String {
    let output = shell(proxy, target, script).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Starts a script, and returns when it has printed a process id.
fn start(proxy: &Proxy, script: &str) -> (Child, u32) {
    let mut caller = shell(proxy, "default", script).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(caller.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (caller, line.trim().parse().unwrap())
}

fn instances_of(proxy: &Proxy, service: &str) -> usize {
    let versions = proxy.status().versions;
    versions.iter().find(|version| version.id.service.as_str() == service).unwrap().instances.len()
}

#[test]
fn a_command_has_the_versions_folder_variables_and_build_and_does_not_wake_it() {
    let proxy = Proxy::app("", "build: echo built >$BUILD_DIR/word\nenv_variables: {FILE: '${DATA_DIR}/db'}");
    proxy.cli("deploy");
    proxy.cli("sleep default");
    let script = "echo $PWD $FILE $GAE_VERSION $(cat $BUILD_DIR/word) ${OF_CALLER-none}";
    let state = proxy.path("state").canonicalize().unwrap().display().to_string();
    let output = shell(&proxy, "default", script).env("OF_CALLER", "x").output().unwrap();
    let expected = format!("{state}/versions/default/v2 {state}/data/default/db v2 built none\n");
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    assert!(output_of(&proxy, "default/v1", script).contains(" v1 built"));
    assert_eq!(instances_of(&proxy, "default"), 0);
    assert!(proxy.cli_error("exec defualt -- true").contains("did you mean `default`"));
}

#[test]
fn arguments_streams_and_the_exit_status_pass_unchanged() {
    let proxy = Proxy::app("", "");
    let words: [&[u8]; 7] = [b"", b"a b", b"it's", b"$HOME `id` \\ *", b"two\nlines\n", b"\xff\xc3(", b"--state"];
    let mut printing = proxy.command("exec default -- printf [%s]");
    let printed = printing.args(words.map(OsStr::from_bytes)).stdin(Stdio::null()).output().unwrap().stdout;
    assert_eq!(printed, [b"[", &*words.join(&b"]["[..]), b"]"].concat());

    let bytes: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    let mut copying = shell(&proxy, "default", "cat; echo apart >&2; exit 42");
    let mut caller = copying.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = caller.stdin.take().unwrap();
    let sent = bytes.clone();
    std::thread::spawn(move || input.write_all(&sent));
    let output = caller.wait_with_output().unwrap();
    assert!(output.stdout == bytes);
    assert_eq!(output.stderr, b"apart\n");
    assert_eq!(output.status.code(), Some(42));

    assert_eq!(shell(&proxy, "default", "kill -9 $$").status().unwrap().code(), Some(137));
    assert_eq!(proxy.try_cli("exec default -- no-such-program").status.code(), Some(127));
}

#[test]
#[ignore = "needs python3 and bash"]
fn a_shell_has_a_terminal_with_its_size_job_control_and_ctrl_c() {
    let proxy = Proxy::app("", "");
    let mut person = Command::new("python3");
    person.args(["-c", include_str!("../outside/terminal.py")]).arg(binary_path());
    let output = person.arg("--state").arg(proxy.path("state")).args(["exec", "default", "--"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn nothing_of_a_command_outlives_its_caller_or_the_proxy() {
    let mut proxy = Proxy::app("", "drain_timeout: 1s");
    let script = "setsid sleep 600 & echo $!; wait";
    let (mut caller, orphan) = start(&proxy, script);
    caller.kill().unwrap();
    caller.wait().unwrap();
    eventually("the command has ended", || !exists(orphan));

    let (mut caller, _) = start(&proxy, "echo $$; exec sleep 600");
    signal(caller.id(), Signal::TERM);
    caller.wait().unwrap();

    let (mut caller, orphan) = start(&proxy, script);
    signal(proxy.pid(), Signal::TERM);
    assert!(proxy.wait_for_exit().success());
    assert!(!caller.wait().unwrap().success());
    assert!(!exists(orphan));
}

#[test]
fn what_a_service_uses_is_awake_for_as_long_as_its_command_runs() {
    let proxy = Proxy::project(
        "services:
  default: {entrypoint: ./app, uses: [db]}
  db: {entrypoint: sleep 600, http: false, idle_timeout: 200ms}",
    );
    let (mut caller, _) = start(&proxy, "echo $$; until [ -e go ]; do sleep 0.02; done");
    holds_for(800, "the database is awake", || instances_of(&proxy, "db") == 1);
    proxy.open("go");
    assert!(caller.wait().unwrap().success());
    eventually("the database sleeps", || instances_of(&proxy, "db") == 0);
}

#[test]
#[ignore = "needs curl"]
fn a_command_reaches_its_own_service() {
    let proxy = Proxy::project("services: {default: {entrypoint: ./app}, db: {entrypoint: ./app, protocol: tcp}}");
    assert!(output_of(&proxy, "default", "curl -sf --noproxy '*' $IDLEWAKE_URL_DEFAULT/own").contains("GET /own"));
    let script = "[ $PORT = $IDLEWAKE_PORT_DB ] && curl -sf --noproxy '*' $IDLEWAKE_HOST_DB:$PORT/own";
    assert!(output_of(&proxy, "db", script).contains("GET /own"));
}

#[test]
fn a_restart_gives_fresh_instances_and_fails_no_request() {
    for settings in ["exclusive: true", "automatic_scaling: {max_instances: 3}\nexclusive: false"] {
        let proxy =
            Proxy::app("", &format!("{settings}\nbuild: echo 1 built >>journal\nrelease: echo 1 released >>journal"));
        eventually("it is released", || proxy.cli("restart default").contains("is asleep, and has no instance"));
        let old = proxy.get("/").pid();
        let load = SteadyLoad::start(proxy.address, "/");
        assert_eq!(proxy.cli("restart default"), "default/v1 is restarted\n");
        assert_ne!(proxy.get("/").pid(), old);
        eventually("the old instance has gone", || !exists(old));
        load.replies();
        assert_eq!(proxy.noted("built"), 1);
        assert_eq!(proxy.noted("released"), 1);
    }
}

#[test]
fn an_app_that_cannot_start_beside_itself_is_left_running_and_told_of_exclusive() {
    let yaml =
        |exclusive| format!("entrypoint: flock -n $DATA_DIR/lock ./app\npersist: [journal]\nexclusive: {exclusive}\n");
    let proxy = Setup::new("app.yaml", &yaml(false)).start();
    let old = proxy.get("/").pid();
    proxy.write("app.yaml", &(yaml(false) + "env_variables: {A: b}"));
    for command in ["restart default", "deploy", "reload"] {
        assert!(proxy.cli_error(command).contains("set `exclusive: true`"), "{command}");
        assert_eq!(proxy.get("/").pid(), old);
    }
    proxy.write("app.yaml", &yaml(true));
    proxy.cli("reload");
    proxy.write("app.yaml", "entrypoint: exit 3");
    assert!(!proxy.cli_error("reload").contains("exclusive"));
}
