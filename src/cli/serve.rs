//! `idlewake serve`

use std::num::NonZero;
use std::path::{Path, PathBuf};

use super::output::print_warnings;
use crate::config::{ListenAddress, Project};
use crate::server::{self, Options, ServiceSource};
use crate::store::StateFolder;

/// Each worker costs memory even when idle, and one carries some 100,000 requests a second.
const MOST_DEFAULT_WORKERS: usize = 8;

#[derive(clap::Args)]
pub struct ServeArgs {
    /// An idlewake.yaml, a service file such as app.yaml, or a folder with either
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Run cron jobs only on `idlewake cron run`
    #[arg(long)]
    no_cron: bool,
    /// Replace instances when their source changes, and show a failed start in the browser
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    listen: ListenArgs,
}

#[derive(clap::Args)]
pub struct ListenArgs {
    /// A port on loopback, or an address such as 0.0.0.0:80; may be repeated [default: 8080]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<ListenAddress>,
    /// The same, for HTTPS
    #[arg(long, value_name = "ADDR")]
    tls_listen: Vec<ListenAddress>,
    /// The same, for the admin API, the dashboard and metrics; they need a token
    #[arg(long, value_name = "ADDR")]
    admin: Option<ListenAddress>,
    /// A name by which --admin may be reached, beside localhost and addresses; may be repeated
    #[arg(long, value_name = "NAME", value_parser = host)]
    admin_host: Vec<String>,
    /// This machine's address as Nomad's nodes reach it [default: the one that leads to NOMAD_ADDR]
    #[arg(long, value_name = "IP")]
    advertise: Option<std::net::IpAddr>,
    /// Threads that carry requests [default: one a core, up to 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    workers: Option<u16>,
}

impl ListenArgs {
    pub fn options(self, state: Option<&Path>) -> anyhow::Result<Options> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_DEFAULT_WORKERS);
        let Self { listen, tls_listen, admin, admin_host, advertise, workers } = self;
        Ok(Options {
            listen,
            tls_listen,
            admin,
            advertise,
            admin_hosts: admin_host,
            local_ca: StateFolder::local_ca(state)?,
            workers: workers.map_or_else(cores, usize::from),
            keeps_schedules: true,
            epilogue: None,
        })
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    crate::config::normalize_host(text).map(String::from).ok_or("give a name such as admin.example.org")
}

pub async fn run(args: ServeArgs, state: Option<&Path>) -> anyhow::Result<()> {
    let project = Project::load(&args.path)?;
    print_warnings(&project.warnings);
    print_warnings(&crate::cron::warnings(&project));
    let options = Options { keeps_schedules: !args.no_cron, ..args.listen.options(state)? };
    let folder = StateFolder::named_or(state, || StateFolder::default_for(&project.folder))?;
    let state = StateFolder::claim(&folder)?;
    server::run(project, ServiceSource::Files { path: args.path, watches: args.watch }, state, options).await
}
