//! The three proxies, each alone on one core, in front of the same app.

use std::net::SocketAddr;

use anyhow::{Result, bail};
use idlewake::upstream::Address;
use rustix::process::Pid;
use tempfile::TempDir;

use crate::common::{IDLEWAKE, Idlewake, Program, free_address, on_cores, wait_for_listener};

pub const PROXY_CORE: &str = "0";
pub const LOAD_CORE: &str = "1";

/// A peer's file, given where it listens and where the app does.
type Configuration = fn(SocketAddr, SocketAddr) -> String;

pub struct Proxy {
    pub name: &'static str,
    pub pid: Pid,
    pub address: SocketAddr,
}

pub struct Lineup {
    peers: Vec<(&'static str, Program, SocketAddr)>,
    pub idlewake: Idlewake,
    _folder: TempDir,
}

impl Lineup {
    pub fn start(body_size: usize) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let project = format!(
            "services:
  app:
    entrypoint: taskset -c {LOAD_CORE} {IDLEWAKE} sample-app --body-size {body_size}
    automatic_scaling: {{min_instances: 1, max_instances: 1, max_concurrent_requests: 100}}"
        );
        let idlewake = Idlewake::serve(on_cores(PROXY_CORE, IDLEWAKE), folder.path(), &project)?;
        idlewake.cli(&["wake", "app"])?;
        let Some(Address::Tcp(app)) = idlewake.status()?.versions[0].instances[0].address else {
            bail!("the app has no address")
        };

        let mut peers = Vec::new();
        let configurations: [(_, Configuration, &[&str]); 2] =
            [("nginx", nginx, &["-e", "stderr", "-p", ".", "-c"]), ("haproxy", haproxy, &["-db", "-f"])];
        for (name, configuration, flags) in configurations {
            let (address, file) = (free_address()?, folder.path().join(name));
            std::fs::write(&file, configuration(address, app))?;
            peers.push((
                name,
                Program::start(on_cores(PROXY_CORE, name).args(flags).arg(file).current_dir(&folder))?,
                address,
            ));
            wait_for_listener(address)?;
        }
        Ok(Self { peers, idlewake, _folder: folder })
    }

    /// Ours first.
    pub fn proxies(&self) -> Vec<Proxy> {
        let ours = Proxy { name: "idlewake", pid: self.idlewake.program.pid(), address: self.idlewake.address };
        let peers =
            self.peers.iter().map(|(name, program, address)| Proxy { name, pid: program.pid(), address: *address });
        [ours].into_iter().chain(peers).collect()
    }
}

fn nginx(listen: SocketAddr, app: SocketAddr) -> String {
    let user = if rustix::process::geteuid().is_root() { "user root root;" } else { "" };
    let temporary: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind}_temp;"))
        .concat();
    format!(
        "{user} daemon off; worker_processes 1; pid nginx.pid; error_log stderr;
events {{ worker_connections 8192; }}
http {{
  access_log off; keepalive_requests 1000000000; {temporary}
  upstream app {{ server {app}; keepalive 128; keepalive_requests 1000000000; }}
  server {{
    listen {listen}; server_name app.localhost;
    location / {{
      proxy_pass http://app; proxy_http_version 1.1;
      proxy_set_header Connection ''; proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
      proxy_set_header X-Forwarded-Host $http_host;
    }}
  }}
}}"
    )
}

fn haproxy(listen: SocketAddr, app: SocketAddr) -> String {
    format!(
        "global
  nbthread 1
  maxconn 8000
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
listen app
  bind {listen}
  option forwardfor
  http-request set-header X-Forwarded-Proto http
  http-request set-header X-Forwarded-Host %[req.hdr(host)]
  http-reuse always
  server app {app}
"
    )
}
