//! The command line, with a file for each command or family of commands.

mod arrivals;
mod check;
mod coldstart;
mod compare;
mod cron;
mod demo;
mod journal;
mod load;
mod measure;
mod operate;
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

use clap::{Parser, Subcommand};

use crate::admin::{AdminClient, JournalName, Selector};
use crate::engine::Command;

/// A reverse proxy that starts apps on request, scales them with load, and stops them when idle.
#[derive(Parser)]
#[command(name = "idlewake", version, after_help = "Start with `idlewake demo`.")]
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
    Serve(serve::Args),
    /// Check project, service, dispatch and cron files without running anything
    Check(check::Args),
    /// Print the JSON Schema of those files, for editors
    Schema,
    /// Show what runs
    Status(status::Args),
    /// Show what apps printed, with the events among it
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
    Load(Box<load::Args>),
    /// Wake a service from zero again and again, and show where the time goes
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
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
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
        match self.verb {
            Verb::Demo(args) => demo::run(args, state).await?,
            Verb::Serve(args) => serve::run(args, state).await?,
            Verb::Check(args) => return check::run(&args),
            Verb::Schema => write!(io::stdout(), "{}", crate::config::SCHEMA)?,
            Verb::Cron(verb) => cron::run(verb, &admin.await?).await?,
            Verb::Login => writeln!(io::stdout(), "{}", admin.await?.operator_password().await?)?,
            Verb::Status(args) => status::run(args, &admin.await?).await?,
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
