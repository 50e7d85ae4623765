//! What it costs to find a request's service, as a project grows.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use idlewake::config::Project;
use idlewake::routing::{Client, Router};

use crate::common::median;

const LOOKUPS: usize = 1_000_000;

pub fn by_project_size() -> Result<()> {
    println!();
    for count in [1, 10, 100, 1000] {
        let folder = tempfile::tempdir()?;
        let services: String = (0..count).map(|index| format!("  s{index:04}: {{entrypoint: x}}\n")).collect();
        std::fs::write(
            folder.path().join("idlewake.yaml"),
            format!("services:\n{services}dispatch: [{{url: '*/api/*', service: s0000}}]"),
        )?;
        let router = Router::of_files(&Project::load(folder.path())?);
        let hosts: Vec<_> = (0..count).map(|index| format!("s{index:04}.localhost")).collect();
        let round = |_| {
            let began = Instant::now();
            let found = hosts
                .iter()
                .cycle()
                .take(LOOKUPS)
                .filter_map(|host| router.route(black_box(host), "/a", Client::Local));
            ensure!(found.count() == LOOKUPS, "a host was not found");
            Ok(began.elapsed().as_nanos() as f64 / LOOKUPS as f64)
        };
        let times = (0..5).map(round).collect::<Result<Vec<_>>>()?;
        println!("{count:5} services, each asked for in turn: {:.0} ns a lookup", median(times.into_iter()));
    }
    Ok(())
}
