//! `run`, `init`, `doctor` and completions.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::{ChildStdout, Stdio};

use rustix::process::Signal;

use crate::harness::{Client, Outsider, Reply, Setup, eventually, exists, signal};

pub struct Run {
    pub process: Outsider,
    output: BufReader<ChildStdout>,
    host: String,
    pub address: SocketAddr,
}

impl Run {
    pub fn start(setup: &Setup, words: &[&str]) -> Self {
        let mut command = setup.command("run --listen 0");
        let mut process = Outsider::start(
            command.args(words).env("WORD", "the caller's").stdin(Stdio::piped()).stdout(Stdio::piped()),
        );
        let mut output = BufReader::new(process.0.stdout.take().unwrap());
        let mut url = String::new();
        output.read_line(&mut url).unwrap();
        let (host, port) = url.trim().strip_prefix("http://").unwrap().split_once(':').unwrap();
        Self { process, output, host: host.into(), address: ([127, 0, 0, 1], port.parse().unwrap()).into() }
    }

    pub fn get(&self, target: &str) -> Reply {
        Client::connect(self.address).send(&format!("GET {target}"), &[&format!("Host: {}", self.host)]).reply()
    }

    fn end(&mut self, how: Signal) -> Option<i32> {
        signal(self.process.0.id(), how);
        self.process.0.wait().unwrap().code()
    }
}

fn proxy_of(setup: &Setup) -> u32 {
    serde_json::from_slice::<idlewake::admin::ProjectStatus>(&setup.command("status --json").output().unwrap().stdout)
        .unwrap()
        .pid
}

#[test]
fn two_commands_share_a_proxy_that_ends_with_the_last() {
    let setup = Setup::running("run");
    let mut first = Run::start(&setup, &["--name", "one", "--", "./app", "--port", "$PORT"]);
    let mut second = Run::start(&setup, &["--name", "two", "read word; echo heard $word; exec ./app"]);
    assert_eq!((&*first.host, first.address), ("one.localhost", second.address));
    assert!(first.get("/env").text().contains("WORD=the caller's"));
    writeln!(second.process.0.stdin.as_ref().unwrap(), "this").unwrap();
    assert_eq!((&mut second.output).lines().next().unwrap().unwrap(), "heard this");
    let twin = setup.command("run --name two true").output().unwrap();
    assert!(String::from_utf8_lossy(&twin.stderr).contains("already running"));

    let pids = [&first, &second].map(|run| run.get("/").pid());
    assert_eq!(first.end(Signal::INT), Some(130));
    eventually("its name has gone", || first.get("/").status == 404);
    assert_eq!((exists(pids[0]), second.get("/").pid()), (false, pids[1]));

    signal(proxy_of(&setup), Signal::KILL);
    assert!((&mut second.output).lines().any(|line| line.unwrap().starts_with("http://two.localhost")));
    assert_eq!(second.get("/").pid(), pids[1]);
    second.end(Signal::KILL);
    eventually("nothing is left", || !exists(pids[1]) && !setup.folder().join("state/admin.sock").exists());
}

#[test]
fn one_interrupt_ends_a_shell_and_its_background_jobs() {
    let setup = Setup::running("run");
    let mut run = Run::start(&setup, &["sleep 1000 & ./app"]);
    run.get("/").ok();
    signal(run.process.0.id(), Signal::INT);
    eventually("it has ended", || run.process.0.try_wait().unwrap().is_some());
}

#[test]
fn a_command_that_ignores_its_port_is_found_and_its_exit_status_is_kept() {
    let setup = Setup::running("run");
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(10_000..20_000)).find(is_free).unwrap().to_string();
    let mut run = Run::start(&setup, &["./app", "--port", &port]);
    run.get("/").ok();
    run.get("/?crash");
    assert_eq!(run.process.0.wait().unwrap().code(), Some(9));
}

#[test]
fn init_writes_a_file_that_passes_check_and_never_overwrites() {
    let django = [("manage.py", ""), ("shop/wsgi.py", ""), ("requirements.txt", "django")];
    for (files, expected) in [
        (&django[..], "shop.wsgi\n    persist: [db.sqlite3]"),
        (&[("main.py", "app = Flask(__name__)"), ("my rows.db", "")], "main:app\n    persist: [\"my rows.db\"]"),
        (&[("package.json", "\u{feff}{\"scripts\": {\"build\": \"vite build\"}}")], "static_dir: ./dist/"),
        (
            &[
                ("package.json", "{\"scripts\": {\"start\": \"node .\"}}"),
                ("api/app.yaml", "service: api\nentrypoint: x"),
            ],
            "file: api/app.yaml",
        ),
        (&[("app.yaml", "entrypoint: x\npersist: [media/]"), ("rows.db", "")], "persist: [rows.db, media/]"),
        (&[("Procfile", "web: x")], "Procfile"),
        (&[("index.html", "")], "static files"),
    ] {
        let setup = files.iter().fold(Setup::running("init"), |setup, (name, text)| setup.file(name, text));
        let succeeds = |words| setup.command(words).output().unwrap().status.success();
        assert_eq!(["init", "check", "init"].map(succeeds), [true, true, false], "{expected}");
        let written = std::fs::read_to_string(setup.folder().join("idlewake.yaml")).unwrap();
        assert!(written.contains(expected), "{written}");
    }
}

#[test]
fn doctor_names_a_taken_port_and_a_missing_program() {
    let doctor = |setup: Setup, port| {
        let output = setup.command(&format!("doctor --listen {port}")).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    let (is_healthy, report) = doctor(Setup::app("", ""), 0);
    assert!(
        is_healthy
            && ["port", "limits", "confinement", "certificates", "toolchain"]
                .iter()
                .all(|subject| report.contains(subject)),
        "{report}"
    );
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (is_healthy, report) =
        doctor(Setup::new("app.yaml", "entrypoint: no-such-server"), taken.local_addr().unwrap().port());
    assert!(
        !is_healthy && report.contains("cannot listen on") && report.contains("`no-such-server` is not there"),
        "{report}"
    );
}

#[test]
fn completions_know_the_commands() {
    let script = Setup::running("completions").command("completions bash").output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&script).contains("--no-promote"));
}
