//! Shared by the benchmarks: programs that end with them, and the figures of a process.
#![allow(dead_code, reason = "each benchmark uses a part")]

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use idlewake::admin::ProjectStatus;
use idlewake::sys::process::children;
use idlewake::sys::usage::field;
use rustix::process::{Pid, Signal, kill_process};

/// The variable lets a benchmark measure another build.
pub const IDLEWAKE: &str = match option_env!("IDLEWAKE_UNDER_TEST") {
    Some(path) => path,
    None => env!("CARGO_BIN_EXE_idlewake"),
};

/// `cargo bench` builds no examples.
pub fn build_test_app() -> Result<()> {
    if option_env!("IDLEWAKE_UNDER_TEST").is_none() {
        output(Command::new(env!("CARGO")).args(["build", "--release", "--example", "test-app"]))?;
    }
    Ok(())
}

/// Asked to stop, and waited for, when dropped.
pub struct Program(Child);

impl Program {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        Ok(Self(child.with_context(|| format!("cannot run {command:?}; docs/benchmarks.md lists what to install"))?))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = kill_process(self.pid(), Signal::TERM);
        let _ = self.0.wait();
    }
}

pub fn on_cores(cores: &str, program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", cores, program]);
    command
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn wait_until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(value) = found() {
            return Ok(value);
        }
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

pub fn wait_for_listener(address: SocketAddr) -> Result<()> {
    wait_until(&format!("{address} listens"), || TcpStream::connect(address).ok()).map(drop)
}

pub struct Idlewake {
    pub program: Program,
    pub address: SocketAddr,
    state: PathBuf,
}

impl Idlewake {
    /// `command` runs the binary, perhaps on certain cores.
    pub fn serve(mut command: Command, folder: &Path, project: &str) -> Result<Self> {
        std::fs::write(folder.join("idlewake.yaml"), project)?;
        let (address, state) = (free_address()?, folder.join("state"));
        let program = Program::start(
            command
                .arg("serve")
                .arg(folder)
                .args(["--listen", &address.to_string(), "--tls-listen", "127.0.0.1:0", "--state"])
                .arg(&state),
        )?;
        let proxy = Self { program, address, state };
        wait_until("idlewake is up", || proxy.status().ok())?;
        Ok(proxy)
    }

    pub fn cli(&self, arguments: &[&str]) -> Result<String> {
        output(Command::new(IDLEWAKE).args(arguments).arg("--state").arg(&self.state))
    }

    pub fn status(&self) -> Result<ProjectStatus> {
        Ok(serde_json::from_str(&self.cli(&["status", "--json"])?)?)
    }
}

/// Seconds of CPU, of a process and its direct children: nginx's worker, or our spawner.
pub fn cpu(pid: Pid) -> Result<f64> {
    let threads = children(pid)
        .into_iter()
        .chain([pid])
        .flat_map(|pid| std::fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid())));
    // In nanoseconds, where `stat` has hundredths of a second.
    let nanos = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    threads
        .flatten()
        .flatten()
        .filter_map(nanos)
        .reduce(|sum, nanos| sum + nanos)
        .map(|nanos| nanos / 1e9)
        .context("the process has gone")
}

/// A figure from one of a process's files of `Name: value` lines, such as `status`.
pub fn figure(file: &str, name: &str) -> Result<f64> {
    Ok(field(file, name).with_context(|| format!("{file} has no {name}"))? as f64)
}

pub fn percentile(values: impl IntoIterator<Item = f64>, percent: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * percent / 100.0).ceil() as usize).clamp(1, values.len()) - 1]
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 50.0)
}

/// Whether the words after `cargo bench --bench NAME --` ask for this part. None asks for all.
pub fn is_selected(part: &str) -> bool {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    words.is_empty() || words.iter().any(|word| word == part)
}
