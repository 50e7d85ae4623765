//! The commands, and a proxy at rest, with a thousand services.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::common::{IDLEWAKE, Idlewake, median};
use crate::footprint::report_rest;

pub fn with_many_services() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let project = |edition: u32| {
        let service = |index| {
            format!("  s{index}: {{entrypoint: {IDLEWAKE} sample-app, env_variables: {{EDITION: e{edition}}}}}\n")
        };
        format!("services:\n{}", (0..1000).map(service).collect::<String>())
    };
    let began = Instant::now();
    let proxy = Idlewake::serve(IDLEWAKE, folder.path(), &project(0))?;
    println!("\nwith 1,000 services, in ms\n{:22} {:6.1}", "start, to a status", began.elapsed().as_secs_f64() * 1e3);
    report_rest(&proxy)?;
    let path = folder.path().display().to_string();
    let commands: [(&str, &[&str]); 9] = [
        ("check", &["check", &path]),
        ("status", &["status"]),
        ("status --json", &["status", "--json"]),
        ("versions", &["versions"]),
        ("metrics", &["metrics"]),
        ("reload, no change", &["reload"]),
        ("reload, all changed", &["reload"]),
        ("logs", &["logs"]),
        ("deploy one", &["deploy", &path, "--service", "s1"]),
    ];
    for (name, words) in commands {
        let time = |edition| {
            if name == "reload, all changed" {
                std::fs::write(folder.path().join("idlewake.yaml"), project(edition))?;
            }
            std::thread::sleep(Duration::from_millis(50));
            let began = Instant::now();
            proxy.cli(words).map(|_| began.elapsed().as_secs_f64() * 1e3)
        };
        println!("{name:22} {:6.1}", median((1..=5).map(time).collect::<Result<Vec<_>>>()?));
    }
    Ok(())
}
