//! What goes wrong, and what the operator does meanwhile.

use std::collections::BTreeMap;
use std::time::Instant;

use idlewake::version::Phase;
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Proxy, pace};

/// This service is deployed and reloaded like the rest, but its instances are left alone. So it may fail no request.
pub const UNHARMED: &str = "calm";
pub const SERVICES: [&str; 4] = [UNHARMED, "scaled", "basic", "single"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mishap {
    Kill,
    Freeze,
    Hang,
    Deploy,
    BrokenDeploy,
    Rollback,
    Reload,
}

pub fn project(edition: u32) -> String {
    let common = format!(
        "entrypoint: ./app, persist: journal, env_variables: {{EDITION: e{edition}}}, stop_grace: 1s, drain_timeout: 1s"
    );
    let harmed = "request_timeout: 1s, stream_idle_timeout: 1s";
    format!(
        "access_log: true
services:
  calm: {{{common}, automatic_scaling: {{max_instances: 3, max_concurrent_requests: 2}}}}
  scaled: {{{common}, {harmed}, automatic_scaling: {{max_instances: 4, max_concurrent_requests: 2, idle_timeout: 1s}}}}
  basic: {{{common}, {harmed}, stop_timeout: 1s, basic_scaling: {{max_instances: 3, idle_timeout: 1s}}}}
  single: {{{common}, {harmed}}}"
    )
}

pub fn cause_until(proxy: &Proxy, end: Instant) -> BTreeMap<Mishap, u32> {
    use Mishap::*;
    let mut random = fastrand::Rng::with_seed(11);
    let mut counts = BTreeMap::new();
    let mut hung = None;
    while Instant::now() < end {
        let mishap = random.choice([Kill, Kill, Freeze, Hang, Deploy, BrokenDeploy, Rollback, Reload]).unwrap();
        let service = random.choice(SERVICES).unwrap();
        let victim = random.choice(&SERVICES[1..]).unwrap();
        let versions = proxy.status().versions.into_iter().filter(|version| version.id.service.as_str() == *victim);
        let pids: Vec<_> = versions
            .flat_map(|version| version.instances)
            .filter(|instance| instance.state == Phase::Serving)
            .filter_map(|instance| Pid::from_raw(instance.pid?.cast_signed()))
            .collect();
        let pid = random.choice(pids);
        // The instance may have ended meanwhile, and a change may fail on an instance that an earlier mishap struck.
        let took_effect = match mishap {
            Kill => pid.is_some_and(|pid| kill_process(pid, Signal::KILL).is_ok()),
            Freeze => pid.is_some_and(|pid| kill_process(pid, Signal::STOP).is_ok()),
            Hang => {
                hung.insert(proxy.connect()).send("GET /?gate=never", &[&format!("Host: {victim}.localhost")]);
                true
            }
            Deploy => proxy.try_cli(&format!("deploy --service {service}")).status.success(),
            BrokenDeploy => {
                proxy.write("broken.yaml", &project(0).replace("./app", "./app --status 500"));
                !proxy.try_cli(&format!("deploy broken.yaml --service {service}")).status.success()
            }
            Rollback => proxy.try_cli(&format!("rollback {service}")).status.success(),
            Reload => {
                proxy.write("idlewake.yaml", &project(random.u32(..)));
                proxy.try_cli("reload").status.success()
            }
        };
        if took_effect {
            *counts.entry(mishap).or_default() += 1;
        }
        pace(random.u64(..2000));
    }
    counts
}
