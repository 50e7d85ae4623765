//! Parses the command line, and runs the command.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use super::grammar::{Cli, Verb};
use super::{
    check, coldstart, compare, cron, dashboard, demo, doctor, exec, init, journal, load, operate, releases, run,
    sample_app, scaling, serve, simulate, status, trust,
};
use crate::admin::{AdminClient, Change, JournalName};
use crate::engine::Command;

pub fn main() -> ExitCode {
    match run_in_runtime(Cli::parse()) {
        Ok(code) => code,
        // Whatever reads the output, such as `head`, has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn run_in_runtime(cli: Cli) -> anyhow::Result<ExitCode> {
    let runtime = crate::sys::runtime::builder().build()?;
    runtime.block_on(run_command(cli))
}

async fn run_command(cli: Cli) -> anyhow::Result<ExitCode> {
    let state = cli.state.as_deref();
    // The proxy is looked for only by the commands that await this.
    let admin = AdminClient::find(state);
    if matches!(cli.verb, Verb::Demo(_) | Verb::Serve(_) | Verb::Run(_) | Verb::Host(_)) {
        crate::sys::runtime::reserve_blocking_thread(&tokio::runtime::Handle::current());
        // A log that reaches `ulimit -f` is then a failed write, like one on a full disk.
        crate::sys::signals::survive_file_size_limit();
    }
    match cli.verb {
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
        Verb::Completions { shell } => print_completions(shell)?,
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
        Verb::Restart(args) => releases::change(Change::Restart { target: args.target }, &admin.await?).await?,
        Verb::Exec(args) => return exec::run(args, &admin.await?).await,
        Verb::Scale { target, instances } => operate::run(target, Command::Scale { instances }, &admin.await?).await?,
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

fn print_completions(shell: clap_complete::Shell) -> io::Result<()> {
    // The script is collected first, because the generator panics on a failed write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "idlewake", &mut script);
    io::stdout().write_all(&script)
}
