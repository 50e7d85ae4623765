//! The proxies, each alone on one core, in front of the same app and with the same certificate.

use std::net::SocketAddr;

use anyhow::Result;
use idlewake::upstream::Address;
use rustix::process::Pid;
use tempfile::TempDir;

use crate::common::{IDLEWAKE, Idlewake, Program, free_address, on_cores, wait_for_listener};
use crate::scenarios::Scenario;
use crate::settings::{PEERS, Setting};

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
    _ours: Vec<(Idlewake, TempDir)>,
}

impl Lineup {
    pub fn start(scenario: &Scenario) -> Result<Self> {
        let (mut proxies, mut ours, mut peers) = (Vec::new(), Vec::new(), Vec::new());
        for &(name, cores, keys) in scenario.variants {
            let (idlewake, folder) = serve(scenario, cores, keys)?;
            proxies.push(Proxy {
                name,
                pid: idlewake.program.pid(),
                address: idlewake.address,
                tls_address: idlewake.status()?.tls_listeners[0],
            });
            ours.push((idlewake, folder));
        }
        let (idlewake, folder) = &ours[0];
        let instances = idlewake.status()?.versions.remove(0).instances;
        let apps: Vec<_> = instances
            .iter()
            .filter_map(|instance| if let Some(Address::Tcp(app)) = instance.address { Some(app) } else { None })
            .collect();
        for peer in &PEERS[..scenario.peers] {
            let setting = Setting { plain: free_address()?, tls: free_address()?, apps: &apps, scenario };
            std::fs::write(folder.path().join(peer.name).with_extension("conf"), (peer.configure)(&setting))?;
            let program = Program::start(on_cores(PROXY_CORE, "sh").args(["-c", peer.command]).current_dir(folder))?;
            wait_for_listener(setting.plain)?;
            proxies.push(Proxy {
                name: peer.name,
                pid: program.pid(),
                address: setting.plain,
                tls_address: setting.tls,
            });
            peers.push(program);
        }
        // Traefik listens before it has read its routes.
        std::thread::sleep(std::time::Duration::from_millis(if scenario.peers > 3 { 1000 } else { 0 }));
        Ok(Self { proxies, _peers: peers, _ours: ours })
    }
}

/// It has a worker for each of its `cores`.
fn serve(scenario: &Scenario, cores: &str, keys: &str) -> Result<(Idlewake, TempDir)> {
    let folder = tempfile::tempdir()?;
    let identity = rcgen::generate_simple_self_signed(["app.localhost".into()])?;
    std::fs::write(folder.path().join("site.pem"), identity.cert.pem() + &identity.signing_key.serialize_pem())?;
    std::fs::create_dir(folder.path().join("static"))?;
    std::fs::write(folder.path().join("static/file.css"), "x".repeat(scenario.body_size))?;
    let handlers = if scenario.is_static { "{url: /static, static_dir: static}" } else { "" };
    let (entrypoint, instances) = (scenario.entrypoint()?, scenario.instances);
    let others: String = scenario.other_services().map(|name| format!("  {name}: {{entrypoint: x}}\n")).collect();
    let project = format!(
        "tls: {{certificates: {{cert: site.pem}}, redirect: false}}
{keys}
services:
  app:
    entrypoint: taskset -c {LOAD_CORE} {entrypoint}
    handlers: [{handlers}]
    automatic_scaling: {{min_instances: {instances}, max_instances: {instances}, max_concurrent_requests: {}}}
{others}",
        if instances > 1 { 1 } else { 100 }
    );
    let idlewake = Idlewake::serve(on_cores(cores, IDLEWAKE), folder.path(), &project)?;
    idlewake.cli(&["wake", "app"])?;
    Ok((idlewake, folder))
}
