//! What idlewake costs apart from CPU per request: system calls, and memory and wake-ups at rest.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use idlewake::sys::process::children;

use crate::Scenario;
use crate::common::{IDLEWAKE, Idlewake, Program, figure, wait_until};
use crate::proxies::Lineup;

pub fn system_calls(scenario: &Scenario) -> Result<()> {
    let lineup = Lineup::start(scenario.body_size)?;
    let (pid, summary) = (lineup.idlewake.program.pid().as_raw_pid(), tempfile::NamedTempFile::new()?);
    let mut strace = Command::new("strace");
    let strace =
        Program::start(strace.args(["-qfc", "-U", "calls,name", "-p", &pid.to_string(), "-o"]).arg(summary.path()))?;
    wait_until("strace attaches", || {
        figure(&format!("/proc/{pid}/status"), "TracerPid").ok().filter(|pid| *pid > 0.0)
    })?;
    let requests = scenario.load(lineup.idlewake.address, 10)?;
    drop(strace);
    println!("\nsystem calls a request, over {requests} requests");
    for line in std::fs::read_to_string(summary)?.lines() {
        if let Some((Ok(calls), name)) = line.trim().split_once(' ').map(|(calls, name)| (calls.parse::<f64>(), name))
            && calls / requests >= 0.005
        {
            println!("{name:14} {:6.3}", calls / requests);
        }
    }
    Ok(())
}

pub fn idle() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let proxy = Idlewake::serve(
        Command::new(IDLEWAKE),
        folder.path(),
        &format!("services:\n  app: {{entrypoint: {IDLEWAKE} sample-app}}"),
    )?;
    proxy.cli(&["wake", "app"])?;
    proxy.cli(&["sleep", "app"])?;
    let pids: Vec<_> =
        children(proxy.program.pid()).into_iter().chain([proxy.program.pid()]).map(|pid| pid.as_raw_pid()).collect();
    let wake_ups = || -> Result<f64> {
        let threads = pids.iter().flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/task"))).flatten().flatten();
        threads.map(|thread| figure(&format!("{}/status", thread.path().display()), "voluntary_ctxt_switches")).sum()
    };
    // The timer that was set for the instance's stop_grace still fires, once.
    std::thread::sleep(Duration::from_secs(11));
    let before = wake_ups()?;
    std::thread::sleep(Duration::from_secs(10));
    let resident = pids.iter().map(|pid| figure(&format!("/proc/{pid}/status"), "VmRSS")).sum::<Result<f64>>()?;
    println!(
        "\nidle, with the spawner: {:.1} MB resident, {} wake-ups in 10 s",
        resident / 1024.0,
        wake_ups()? - before
    );
    Ok(())
}
