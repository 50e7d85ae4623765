//! A Nomad server and two clients, each in a network namespace of its own, and the calling thread in a fourth that joins them.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::Value;
use tempfile::TempDir;

use super::{Outsider, Setup, eventually};

pub const SERVER: usize = 0;
const NAMES: [&str; 3] = ["server", "one", "two"];
const ADDRESS: &str = "http://10.9.0.10:4646";
/// Nomad would otherwise ask cloud metadata addresses and its maker.
const COMMON: &str = r#"
disable_update_check = true
log_level = "warn"
consul {
  server_auto_join = false
  client_auto_join = false
  auto_advertise = false
}
"#;
const AS_SERVER: &str = "server {\n enabled = true\n bootstrap_expect = 1\n}";
/// Each has room for four instances of 100 MHz.
const AS_CLIENT: &str = r#"
client {
  enabled = true
  servers = ["10.9.0.10"]
  network_interface = "eth0"
  cpu_total_compute = 450
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist" = "raw_exec"
  }
}
telemetry {
  publish_allocation_metrics = true
}
plugin "raw_exec" {
  config {
    enabled = true
  }
}
"#;

pub struct Cluster {
    machines: Vec<Outsider>,
    folder: TempDir,
    /// Three agents are as much as a small machine takes.
    _alone: MutexGuard<'static, ()>,
}

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

/// Returns once it is in its namespaces. With it ends everything that it starts.
fn isolated(script: &str, log: File) -> Outsider {
    let mut command = Command::new("unshare");
    command.args([
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-ec",
        &format!("ip link set lo up; {script}"),
    ]);
    let machine = Outsider::start(command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log));
    let network = |of: &str| fs::read_link(format!("/proc/{of}/ns/net")).unwrap();
    eventually("it has a network", || network(&machine.0.id().to_string()) != network("thread-self"));
    machine
}

impl Cluster {
    pub fn start() -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let mut cluster = Self {
            _alone: ALONE.lock().unwrap_or_else(|poisoned| poisoned.into_inner()),
            machines: Vec::new(),
            folder: tempfile::tempdir().unwrap(),
        };
        let path = |name: &str| cluster.folder.path().join(name);
        let hub = isolated("read never", File::create(path("hub.log")).unwrap());
        move_into_link_name_space(
            File::open(format!("/proc/{}/ns/net", hub.0.id())).unwrap().as_fd(),
            Some(LinkNameSpaceType::Network),
        )
        .unwrap();
        shell("ip link set lo up; ip link add hub type bridge; ip address add 10.9.0.1/24 dev hub; ip link set hub up");
        for (index, name) in NAMES.into_iter().enumerate() {
            let (own, role, settings) = (
                format!("10.9.0.1{index}"),
                if index == SERVER { AS_SERVER } else { AS_CLIENT },
                path(&format!("{name}.hcl")),
            );
            fs::write(
                &settings,
                format!("name = \"{name}\"\ndata_dir = {:?}\nbind_addr = \"{own}\"\n{COMMON}{role}", path(name)),
            )
            .unwrap();
            let script = format!(
                "read wired; ip address add {own}/24 dev eth0; ip link set eth0 up; nomad agent -config {} & wait",
                settings.display()
            );
            let mut machine = isolated(&script, File::create(path(&format!("{name}.log"))).unwrap());
            shell(&format!(
                "ip link add {name} type veth peer name eth0 netns {}; ip link set {name} master hub up",
                machine.0.id()
            ));
            std::io::Write::write_all(machine.0.stdin.as_mut().unwrap(), b"\n").unwrap();
            cluster.machines.push(machine);
            eventually("it has joined", || {
                cluster
                    .list("nodes")
                    .is_some_and(|nodes| nodes.iter().filter(|node| node["Status"] == "ready").count() == index)
            });
        }
        cluster
    }

    /// In `yaml`, `./app` is the test app, with its journal and gates in the proxy's folder.
    pub fn setup(&self, yaml: &str) -> Setup {
        let setup = Setup::new("app.yaml", &format!("launcher: nomad\npass_env: TEST_FOLDER\n{yaml}"))
            .file(".gcloudignore", "console\njournal\n");
        let folder = setup.folder().display().to_string();
        setup.variable("NOMAD_ADDR", ADDRESS).variable("TEST_FOLDER", folder)
    }

    fn list(&self, what: &str) -> Option<Vec<Value>> {
        serde_json::from_slice(
            &Command::new("curl")
                .args(["-s", "--noproxy", "*", "-m", "2", &format!("{ADDRESS}/v1/{what}")])
                .output()
                .unwrap()
                .stdout,
        )
        .ok()
    }

    pub fn jobs(&self) -> usize {
        self.list("jobs").map_or(usize::MAX, |jobs| jobs.len())
    }

    /// Its packets vanish, as if its cable were cut further on.
    pub fn cut_off(&self, machine: usize) {
        shell(&format!("ip link set {} nomaster", NAMES[machine]));
    }

    pub fn reconnect(&self, machine: usize) {
        shell(&format!("ip link set {} master hub", NAMES[machine]));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.machines.clear();
        for name in NAMES.iter().filter(|_| std::thread::panicking()) {
            let log = fs::read_to_string(self.folder.path().join(format!("{name}.log"))).unwrap_or_default();
            eprintln!("{name}: {}", &log[log.floor_char_boundary(log.len().saturating_sub(700))..]);
        }
    }
}
