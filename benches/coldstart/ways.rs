//! The ways to get from no process to a first response.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::apps::App;
use crate::common::{Idlewake, Program, free_address, output, wait_for_listener, wait_until};

/// The times of one request, in milliseconds.
#[derive(Clone, Copy)]
pub struct Timing {
    pub total: f64,
    /// The part in which the app was neither booting nor answering, where that is known.
    pub outside: Option<f64>,
}

pub trait Way {
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    fn measure(&self) -> Result<Timing>;
}

/// Times a request, from `began` to the first bytes of the response.
pub fn ask(mut stream: &TcpStream, host: &str, began: Instant) -> Result<Timing> {
    stream.write_all(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
    let mut response = [0; 2048];
    let length = stream.read(&mut response)?;
    let total = began.elapsed().as_secs_f64() * 1e3;
    let response = String::from_utf8_lossy(&response[..length]);
    ensure!(response.starts_with("HTTP/1.1 200"), "the answer was {response}");
    let phase = |name| {
        let (_, rest) = response.split_once(name)?;
        rest.split([',', '\r']).next()?.parse::<f64>().ok()
    };
    let outside = match (phase("boot;dur="), phase("app;dur=")) {
        (Some(boot), Some(app)) => Some(total - boot - app),
        _ => None,
    };
    Ok(Timing { total, outside })
}

fn connect_and_ask(address: SocketAddr, host: &str) -> Result<Timing> {
    let stream = TcpStream::connect(address)?;
    // The accept is no part of any way's cold start.
    std::thread::sleep(Duration::from_millis(2));
    ask(&stream, host, Instant::now())
}

/// A command with the small environment that idlewake gives, since a larger one slows some programs.
fn bare(program: &str, app: &App) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(&app.folder)
        .env_clear()
        .envs(std::env::vars().filter(|(name, _)| ["PATH", "HOME", "LANG"].contains(&name.as_str())));
    command.stderr(Stdio::null());
    command
}

/// The floor: spawn it, and try to connect every half millisecond.
pub struct Direct<'a>(pub &'a App);

impl Way for Direct<'_> {
    fn measure(&self) -> Result<Timing> {
        let address = free_address()?;
        let words = self.0.words(address.port());
        // A whole path lets the standard library use vfork.
        let program = output(Command::new("sh").args(["-c", "command -v \"$0\"", &words[0]]))?;
        let mut command = bare(program.trim(), self.0);
        command.args(&words[1..]).env("PORT", address.port().to_string());
        std::thread::sleep(Duration::from_millis(2));
        let began = Instant::now();
        let _app = Program::start(&mut command)?;
        loop {
            if let Ok(stream) = TcpStream::connect(address) {
                return ask(&stream, "localhost", began);
            }
            ensure!(began.elapsed() < Duration::from_secs(30), "it never listened");
            std::thread::sleep(Duration::from_micros(500));
        }
    }
}

pub struct Proxied {
    pub proxy: Idlewake,
    _folder: TempDir,
}

impl Proxied {
    pub fn start(binary: &str, app: &App, settings: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let file = app.folder.join("app.yaml");
        let entrypoint = &app.entrypoint;
        // The example's file is named only so that the app runs in its folder. Its build, scaling and warmup are turned off.
        let base = if file.exists() {
            format!(
                "file: {}, build: false, inbound_services: [], automatic_scaling: {{max_instances: 1}},",
                file.display()
            )
        } else {
            String::new()
        };
        let project = format!("services:\n  default: {{{base} entrypoint: '{entrypoint}', {settings}}}");
        Ok(Self { proxy: Idlewake::serve(binary, folder.path(), &project)?, _folder: folder })
    }

    /// Opens idle connections from another process, since so many descriptors would slow our own direct spawns.
    pub fn hold_connections(&self, count: usize) -> Result<Program> {
        let script = "import resource, socket, sys, time
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
held = [socket.create_connection(('127.0.0.1', int(sys.argv[1]))) for _ in range(int(sys.argv[2]))]
for _ in range(30):  # Often enough that none is closed as idle. This path wakes nothing.
    time.sleep(60)
    for one in held:
        one.sendall(b'HEAD /_ah/stop HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n'); one.recv(999)";
        let holder = Program::start(Command::new("python3").args([
            "-c",
            script,
            &self.proxy.address.port().to_string(),
            &count.to_string(),
        ]))?;
        let descriptors = format!("/proc/{}/fd", self.proxy.program.pid().as_raw_pid());
        wait_until("they are open", || {
            (std::fs::read_dir(&descriptors).ok()?.count() > count).then_some(holder.pid())
        })?;
        Ok(holder)
    }
}

impl Way for Proxied {
    fn prepare(&self) -> Result<()> {
        self.proxy.cli(&["sleep", "default"])?;
        wait_until("it is at rest", || {
            let instances: Vec<serde_json::Value> = self.proxy.status_at("/versions/0/instances").ok()?;
            instances.iter().all(|instance| instance["state"] == "frozen").then_some(())
        })
    }

    fn measure(&self) -> Result<Timing> {
        let timing = connect_and_ask(self.proxy.address, "localhost");
        self.prepare()?;
        timing
    }
}

/// The app is running, and the proxy has a connection to it if the app keeps any.
pub struct Warm<'a>(pub &'a Proxied);

impl Way for Warm<'_> {
    fn prepare(&self) -> Result<()> {
        self.measure().map(drop)
    }

    fn measure(&self) -> Result<Timing> {
        connect_and_ask(self.0.proxy.address, "localhost")
    }
}

pub struct Systemd<'a>(pub &'a App);

impl Way for Systemd<'_> {
    fn measure(&self) -> Result<Timing> {
        let address = free_address()?;
        let mut activator = bare("systemd-socket-activate", self.0);
        let _activator =
            Program::start(activator.args(["-l", &address.to_string()]).args(self.0.words(address.port())))?;
        // A connection would start it, so we look instead.
        wait_until("it listens", || idlewake::sys::listeners::on_port(address.port()).ok()?.pop())?;
        let began = Instant::now();
        ask(&TcpStream::connect(address)?, "localhost", began)
    }
}

pub struct Passenger {
    address: SocketAddr,
    _program: Program,
    folder: TempDir,
}

impl Passenger {
    pub fn start(app: &App) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let address = free_address()?;
        let (kind, file) = app.passenger.context("not for Passenger")?;
        output(Command::new("cp").arg("-rT").arg(&app.folder).arg(folder.path()))?;
        std::fs::write(folder.path().join("passenger_wsgi.py"), "from main import app as application")?;
        let gunicorn = output(Command::new("sh").args(["-c", "command -v gunicorn"]))?;
        let mut command = bare("passenger", app);
        command.current_dir(&folder).args([
            "start",
            "--engine",
            "builtin",
            "--min-instances",
            "0",
            "--environment",
            "production",
        ]);
        command.args([
            "--disable-security-update-check",
            "--disable-anonymous-telemetry",
            "--address",
            "127.0.0.1",
            "--port",
            &address.port().to_string(),
        ]);
        command
            .args([
                "--app-type",
                kind,
                "--startup-file",
                file,
                "--python",
                &gunicorn.trim().replace("gunicorn", "python"),
                "--instance-registry-dir",
            ])
            .arg(folder.path());
        if rustix::process::geteuid().is_root() {
            command.args(["--user", "root"]);
        }
        let passenger = Self { address, _program: Program::start(&mut command)?, folder };
        wait_for_listener(address)?;
        connect_and_ask(address, "localhost")?;
        Ok(passenger)
    }

    fn tool(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("PASSENGER_INSTANCE_REGISTRY_DIR", self.folder.path());
        command
    }

    fn processes(&self) -> Result<Vec<String>> {
        let status = output(&mut self.tool("passenger-status"))?;
        Ok(status.split("PID: ").skip(1).filter_map(|rest| rest.split_whitespace().next()).map(String::from).collect())
    }
}

impl Way for Passenger {
    fn prepare(&self) -> Result<()> {
        for pid in self.processes()? {
            output(self.tool("passenger-config").args(["detach-process", &pid]))?;
        }
        wait_until("Passenger is at zero", || self.processes().ok()?.is_empty().then_some(()))
    }

    fn measure(&self) -> Result<Timing> {
        connect_and_ask(self.address, "localhost")
    }
}
