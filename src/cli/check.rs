//! `idlewake check`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use crate::build::Recipe;
use crate::config::{Companions, Problem, Problems, Project, ScalingKind, Service, VersionId};
use crate::version::Unavailable;

#[derive(clap::Args)]
pub struct Args {
    /// Project, service, dispatch or cron files, or folders with them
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
    dispatch_rules: usize,
    cron_jobs: usize,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    id: VersionId,
    /// `None` if it has only static files, or cannot run here.
    entrypoint: Option<String>,
    scaling: ScalingKind,
    max_instances: u32,
    slots: u32,
    on_nomad: bool,
}

impl Findings {
    fn add(&mut self, path: &Path) -> Result<(), Problems> {
        let alone = if path.is_dir() { None } else { Companions::from_file(path)? };
        let Companions { dispatch, cron, warnings } = match alone {
            Some(companions) => companions,
            None => {
                let project = Project::load(path)?;
                crate::cron::check(&project)?;
                project.services.iter().for_each(|service| self.add_service(service));
                self.warnings.extend(crate::cron::warnings(&project));
                Companions { dispatch: project.dispatch, cron: project.cron, warnings: project.warnings }
            }
        };
        self.dispatch_rules += dispatch.len();
        self.cron_jobs += cron.len();
        self.warnings.extend(warnings);
        Ok(())
    }

    fn add_service(&mut self, service: &Service) {
        let recipe = Recipe::plan(service, Path::new("BUILD_DIR"));
        if let (Err(Unavailable::Broken(cause)), None) = (&recipe, &service.source.obstacle) {
            let (cause, remedy) = cause.rsplit_once("; ").unwrap_or((cause, ""));
            self.warnings.push(service.place.problem(format!("it cannot run yet: {cause}"), remedy));
        }
        self.services.push(Summary {
            id: service.id.clone(),
            entrypoint: recipe.ok().map(|recipe| recipe.program.entrypoint).filter(|command| !command.is_empty()),
            scaling: service.scaling.kind(),
            max_instances: service.scaling.max_instances(),
            slots: service.slots,
            on_nomad: !crate::launcher::Capabilities::of(service).runs_here,
        });
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut findings = Findings::default();
    for path in &args.paths {
        if let Err(Problems(problems)) = findings.add(path) {
            findings.errors.extend(problems);
        }
    }
    findings.ok = findings.errors.is_empty();
    if args.json {
        super::print_json(&findings)?;
    } else {
        for Summary { id, scaling, max_instances, slots, on_nomad, .. } in &findings.services {
            let place = if *on_nomad { "; on Nomad, with no confinement and no DATA_DIR" } else { "" };
            writeln!(io::stdout(), "ok: {id}: {scaling} scaling, max instances {max_instances}, slots {slots}{place}")?;
        }
        for (kind, count) in [("dispatch rules", findings.dispatch_rules), ("cron jobs", findings.cron_jobs)] {
            if count > 0 {
                writeln!(io::stdout(), "ok: {kind}: {count}")?;
            }
        }
        findings.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        findings.errors.iter().for_each(|error| eprintln!("error: {error}"));
    }
    Ok(if findings.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
