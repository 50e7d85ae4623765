//! The three proxies, each alone on one core, in front of the same app and with the same certificate.

use std::net::SocketAddr;

use anyhow::{Result, bail};
use idlewake::upstream::Address;
use rustix::process::Pid;
use tempfile::TempDir;

use crate::common::{IDLEWAKE, Idlewake, Program, free_address, on_cores, wait_for_listener};
use crate::scenarios::Scenario;

pub const PROXY_CORE: &str = "0";
pub const LOAD_CORE: &str = "1";

pub struct Proxy {
    pub name: &'static str,
    pub pid: Pid,
    pub address: SocketAddr,
    pub tls_address: SocketAddr,
}

pub struct Lineup {
    /// Ours first.
    pub proxies: Vec<Proxy>,
    _peers: Vec<Program>,
    _idlewake: Idlewake,
    _folder: TempDir,
}

struct Setting {
    plain: SocketAddr,
    tls: SocketAddr,
    app: SocketAddr,
    /// The peers' default buffers are small, and would handicap them.
    has_large_bodies: bool,
}

impl Lineup {
    pub fn start(scenario: &Scenario) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let identity = rcgen::generate_simple_self_signed(["app.localhost".into()])?;
        std::fs::write(folder.path().join("site.pem"), identity.cert.pem() + &identity.signing_key.serialize_pem())?;
        std::fs::create_dir(folder.path().join("static"))?;
        std::fs::write(folder.path().join("static/file.css"), "x".repeat(scenario.body_size))?;
        let handlers = if scenario.is_static { "{url: /static, static_dir: static}" } else { "" };
        let project = format!(
            "tls: {{certificates: {{cert: site.pem}}, redirect: false}}
services:
  app:
    entrypoint: taskset -c {LOAD_CORE} {}
    handlers: [{handlers}]
    automatic_scaling: {{min_instances: 1, max_instances: 1, max_concurrent_requests: 100}}",
            scenario.entrypoint()?
        );
        let idlewake = Idlewake::serve(on_cores(PROXY_CORE, IDLEWAKE), folder.path(), &project)?;
        idlewake.cli(&["wake", "app"])?;
        let status = idlewake.status()?;
        let Some(Address::Tcp(app)) = status.versions[0].instances[0].address else { bail!("the app has no address") };
        let mut proxies = vec![Proxy {
            name: "idlewake",
            pid: idlewake.program.pid(),
            address: idlewake.address,
            tls_address: status.tls_listeners[0],
        }];

        let mut peers = Vec::new();
        for (name, configure, flags) in
            [("nginx", nginx as fn(&_) -> _, "-e stderr -p . -c"), ("haproxy", haproxy, "-db -f")]
        {
            // HAProxy serves no files.
            if scenario.is_static && name == "haproxy" {
                continue;
            }
            let setting = Setting {
                plain: free_address()?,
                tls: free_address()?,
                app,
                has_large_bodies: scenario.body_size > 50_000,
            };
            let file = folder.path().join(name);
            std::fs::write(&file, configure(&setting))?;
            let peer =
                Program::start(on_cores(PROXY_CORE, name).args(flags.split(' ')).arg(file).current_dir(&folder))?;
            wait_for_listener(setting.plain)?;
            proxies.push(Proxy { name, pid: peer.pid(), address: setting.plain, tls_address: setting.tls });
            peers.push(peer);
        }
        Ok(Self { proxies, _peers: peers, _idlewake: idlewake, _folder: folder })
    }
}

fn nginx(Setting { plain, tls, app, has_large_bodies }: &Setting) -> String {
    let user = if rustix::process::geteuid().is_root() { "user root root;" } else { "" };
    let temporary: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind}_temp;"))
        .concat();
    let buffers =
        if *has_large_bodies { "proxy_buffering off; proxy_buffer_size 120k; proxy_buffers 4 120k;" } else { "" };
    format!(
        "{user} daemon off; worker_processes 1; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 16000; }}
http {{
  access_log off; keepalive_requests 1000000000; {temporary}
  map $http_upgrade $hop {{ default upgrade; '' ''; }}
  upstream app {{ server {app}; keepalive 128; keepalive_requests 1000000000; }}
  server {{
    listen {plain}; listen {tls} ssl; http2 on; server_name app.localhost;
    ssl_certificate site.pem; ssl_certificate_key site.pem;
    location /static/ {{ root .; expires 10m; sendfile on; tcp_nopush on; }}
    location / {{
      proxy_pass http://app; proxy_http_version 1.1; {buffers}
      proxy_set_header Connection $hop; proxy_set_header Upgrade $http_upgrade; proxy_set_header Host $host;
      proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
      proxy_set_header X-Forwarded-Host $host;
    }}
  }}
}}"
    )
}

fn haproxy(Setting { plain, tls, app, has_large_bodies }: &Setting) -> String {
    let (buffers, splice) =
        if *has_large_bodies { ("tune.bufsize 131072", "option splice-response") } else { ("", "") };
    format!(
        "global
  nbthread 1
  maxconn 6000
  {buffers}
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
listen app
  bind {plain}
  bind {tls} ssl crt site.pem alpn h2,http/1.1
  option forwardfor
  {splice}
  http-request set-header X-Forwarded-Proto http
  http-request set-header X-Forwarded-Host %[req.hdr(host)]
  http-reuse always
  server app {app}
"
    )
}
