//! The command line, with a file for each command or family of commands.

mod arrivals;
mod check;
mod coldstart;
mod compare;
mod cron;
mod dashboard;
mod demo;
mod doctor;
mod init;
mod journal;
mod load;
mod measure;
mod operate;
mod releases;
mod run;
mod sample_app;
mod scaling;
mod serve;
mod simulate;
mod status;
mod trust;
mod values;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::admin::{AdminClient, Change, JournalName, Selector};
use crate::config::Name;
use crate::engine::Command;

const EXAMPLES: &str = "\
Examples:
  idlewake demo                  an example project, and what to try with it
  idlewake run -- npm run dev    one command behind http://FOLDER.localhost:8080
  idlewake init                  write a project file for the app in this folder
  idlewake serve --watch         serve it, with new instances whenever a file changes
  idlewake deploy                release the folder as a new version, if it starts";

/// A reverse proxy that starts apps on request, scales them with load, and stops them when idle.
#[derive(Parser)]
#[command(name = "idlewake", version, after_help = EXAMPLES)]
struct Cli {
    /// The folder with the proxy's admin socket and its apps' data [default: one for each user and project]
    #[arg(long, global = true, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Serve an example project, and print what to try
    Demo(serve::ListenArgs),
    /// Serve a project
    #[command(
        after_help = "Examples:\n  idlewake serve\n  idlewake serve app.yaml --watch\n  idlewake serve /srv/shop --listen 0.0.0.0:80 --tls-listen 0.0.0.0:443"
    )]
    Serve(serve::Args),
    /// Put one command behind NAME.localhost, with no file
    #[command(
        after_help = "Examples:\n  idlewake run -- npm run dev\n  idlewake run --name api -- python manage.py runserver\n  idlewake run -- gunicorn -b ':$PORT' main:app"
    )]
    Run(run::Args),
    #[command(hide = true)]
    Host(serve::ListenArgs),
    /// Write a project file for the app in a folder
    Init(init::Args),
    /// Check ports, limits, toolchains, certificates and confinement
    #[command(after_help = "Examples:\n  idlewake doctor\n  idlewake doctor /srv/shop --listen 0.0.0.0:80")]
    Doctor(doctor::Args),
    /// Copy, build and try a new version, and then give it the traffic
    #[command(
        after_help = "Examples:\n  idlewake deploy\n  idlewake deploy api/app.yaml --version canary --no-promote\n  idlewake deploy --over 10m"
    )]
    Deploy(releases::DeployArgs),
    /// Share a service's requests among its versions
    #[command(
        after_help = "Examples:\n  idlewake traffic default v2=90 v3=10\n  idlewake traffic api v2=1 v3=1 --by ip\n  idlewake traffic default v3 --over 10m"
    )]
    Traffic(releases::TrafficArgs),
    /// Undo the last deploy or change of traffic
    Rollback {
        #[arg(default_value = "default")]
        service: Name,
        /// Go back even if data that the app wrote is left behind
        #[arg(long)]
        force: bool,
    },
    /// List versions, with their shares of the traffic
    Versions(status::Args),
    /// Delete a deployed version
    Delete(releases::DeleteArgs),
    /// Read the project's files again, and replace only what they change
    Reload,
    /// Check project, service, dispatch and cron files without running anything
    Check(check::Args),
    /// Print the JSON Schema of those files, for editors
    Schema,
    /// Print a script that completes commands
    #[command(
        after_help = "Examples:\n  source <(idlewake completions bash)\n  idlewake completions fish > ~/.config/fish/completions/idlewake.fish"
    )]
    Completions { shell: clap_complete::Shell },
    /// Show what runs
    Status {
        #[command(flatten)]
        args: status::Args,
        /// Keep it up to date, with what is awake first
        #[arg(short, long, conflicts_with = "json")]
        watch: bool,
    },
    /// Open a live page that shows what runs, and why
    Dashboard(dashboard::Args),
    /// Print the metrics, for Prometheus
    Metrics,
    /// Show what apps printed, with the events among it
    #[command(after_help = "Examples:\n  idlewake logs -f\n  idlewake logs api/v2 --instance 3 -n 50")]
    Logs(journal::Args),
    /// Show why instances started and stopped
    Events(journal::Args),
    /// Take a version to zero until its next request
    Sleep {
        #[command(flatten)]
        target: Target,
        /// End the standby instances too, so that the next request meets a true cold start
        #[arg(long)]
        all: bool,
    },
    /// Start a version now, without a request
    Wake(Target),
    /// Take a version down, and refuse its requests, until it is started
    Stop(Target),
    /// Bring back a stopped version
    Start(Target),
    /// Set the number of instances of a version with manual scaling
    Scale {
        #[command(flatten)]
        target: Target,
        #[arg(value_name = "N")]
        instances: u32,
    },
    /// List the cron jobs, or run one now
    #[command(subcommand)]
    Cron(cron::Verb),
    /// Print the operator's password, which opens the paths that have a `login`
    Login,
    /// Say why a version has the count that it has, and what would change it
    Explain(scaling::ExplainArgs),
    /// Give a custom metric its value
    Metric(scaling::MetricArgs),
    /// Print a version's arrivals as a trace, for `simulate` and `load`
    Record(scaling::RecordArgs),
    /// Show what a way of scaling would cost on a trace or a shape of load
    Simulate(Box<simulate::Args>),
    /// Send load to any HTTP server, and report its latency
    #[command(after_help = "Example:\n  idlewake load http://localhost:8080/ --rate 400 --duration 5s")]
    Load(Box<load::Args>),
    /// Wake a service from zero again and again, and show where the time goes
    #[command(after_help = "Example:\n  idlewake coldstart default --runs 20")]
    Coldstart(coldstart::Args),
    /// Compare two saved runs, with confidence intervals
    Compare(compare::Args),
    /// Show how to trust the certificates of localhost names
    Trust(trust::Args),
    /// Run the small app that the demo and the benchmarks serve
    SampleApp(sample_app::Args),
}

#[derive(clap::Args)]
struct Target {
    #[arg(value_name = "SERVICE[/VERSION]")]
    target: Selector,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let runtime = crate::sys::runtime::builder().build();
    match runtime.map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(cli.run())) {
        Ok(code) => code,
        // Our reader, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

impl Cli {
    async fn run(self) -> anyhow::Result<ExitCode> {
        let state = self.state.as_deref();
        let admin = AdminClient::find(state);
        if matches!(self.verb, Verb::Demo(_) | Verb::Serve(_) | Verb::Run(_) | Verb::Host(_)) {
            crate::sys::runtime::reserve_blocking_thread(&tokio::runtime::Handle::current());
            // A log that reaches `ulimit -f` is then a failed write, like one on a full disk.
            crate::sys::signals::survive_file_size_limit();
        }
        match self.verb {
            Verb::Demo(args) => demo::run(args, state).await?,
            Verb::Serve(args) => serve::run(args, state).await?,
            Verb::Run(args) => return run::run(args, state).await,
            Verb::Host(args) => run::host(args, state).await?,
            Verb::Init(args) => init::run(&args)?,
            Verb::Doctor(args) => return doctor::run(args, state).await,
            Verb::Deploy(args) => releases::deploy(args, &admin.await?).await?,
            Verb::Traffic(args) => releases::traffic(args, &admin.await?).await?,
            Verb::Rollback { service, force } => {
                releases::change(Change::Rollback { service, force }, &admin.await?).await?
            }
            Verb::Versions(args) => releases::versions(args, &admin.await?).await?,
            Verb::Delete(args) => releases::delete(args, &admin.await?).await?,
            Verb::Reload => releases::change(Change::Reload, &admin.await?).await?,
            Verb::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "idlewake", &mut script);
                io::stdout().write_all(&script)?
            }
            Verb::Check(args) => return check::run(&args),
            Verb::Schema => write!(io::stdout(), "{}", crate::config::SCHEMA)?,
            Verb::Cron(verb) => cron::run(verb, &admin.await?).await?,
            Verb::Login => writeln!(io::stdout(), "{}", admin.await?.operator_password().await?)?,
            Verb::Status { args, watch: false } => status::run(args, &admin.await?).await?,
            Verb::Status { args, watch: true } => status::watch(args, &admin.await?).await?,
            Verb::Dashboard(args) => dashboard::run(args, &admin.await?).await?,
            Verb::Metrics => io::stdout().write_all(&admin.await?.metrics().await?)?,
            Verb::Logs(args) => journal::run(JournalName::Logs, args, &admin.await?).await?,
            Verb::Events(args) => journal::run(JournalName::Events, args, &admin.await?).await?,
            Verb::Sleep { target, all } => operate::run(target, Command::Sleep { all }, &admin.await?).await?,
            Verb::Wake(target) => operate::run(target, Command::Wake, &admin.await?).await?,
            Verb::Stop(target) => operate::run(target, Command::Stop, &admin.await?).await?,
            Verb::Start(target) => operate::run(target, Command::Start, &admin.await?).await?,
            Verb::Scale { target, instances } => {
                operate::run(target, Command::Scale { instances }, &admin.await?).await?
            }
            Verb::Load(args) => return load::run(*args, state).await,
            Verb::Coldstart(args) => return coldstart::run(args, admin.await?).await,
            Verb::Compare(args) => compare::run(&args)?,
            Verb::Explain(args) => scaling::explain(args, &admin.await?).await?,
            Verb::Metric(args) => scaling::metric(args, &admin.await?).await?,
            Verb::Record(args) => scaling::record(args, &admin.await?).await?,
            Verb::Simulate(args) => simulate::run(&args)?,
            Verb::Trust(args) => trust::run(&args, state)?,
            Verb::SampleApp(args) => sample_app::run(args).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}
