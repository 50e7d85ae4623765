//! `idlewake check`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use crate::config::{Problem, Problems, Project, ScalingKind, Service, VersionId};

#[derive(clap::Args)]
pub struct Args {
    /// Project files, service files, or folders with either
    #[arg(default_value = ".", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Findings {
    ok: bool,
    services: Vec<Summary>,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    id: VersionId,
    entrypoint: String,
    scaling: ScalingKind,
    max_instances: u32,
    slots: u32,
}

impl From<&Service> for Summary {
    fn from(Service { id, entrypoint, scaling, slots, .. }: &Service) -> Self {
        Self {
            id: id.clone(),
            entrypoint: entrypoint.clone(),
            scaling: scaling.kind(),
            max_instances: scaling.max_instances(),
            slots: *slots,
        }
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut findings = Findings::default();
    for path in &args.paths {
        match Project::load(path) {
            Ok(project) => {
                findings.services.extend(project.services.iter().map(|service| Summary::from(&**service)));
                findings.warnings.extend(project.warnings);
            }
            Err(Problems(problems)) => findings.errors.extend(problems),
        }
    }
    findings.ok = findings.errors.is_empty();
    if args.json {
        super::print_json(&findings)?;
    } else {
        for Summary { id, scaling, max_instances, slots, .. } in &findings.services {
            writeln!(io::stdout(), "ok: {id}: {scaling} scaling, max instances {max_instances}, slots {slots}")?;
        }
        findings.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        findings.errors.iter().for_each(|error| eprintln!("error: {error}"));
    }
    Ok(if findings.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
