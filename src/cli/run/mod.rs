//! `idlewake run`: this process runs the command, in the caller's terminal, and a shared proxy routes to it.

mod link;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};

use super::serve::ListenArgs;
use crate::config::{Name, Project};
use crate::launcher::guest::Hello;
use crate::launcher::local::{LocalLauncher, Settings};
use crate::launcher::{Ending, Launch, Launcher, Process, ProcessEvent, Signal, StandardStreams};
use crate::server::{self, Supply};
use crate::store::{FolderInUse, StateFolder};
use link::Link;

const STOP_GRACE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The NAME in http://NAME.localhost:8080 [default: the folder's]
    #[arg(long)]
    name: Option<Name>,
    /// The port of the proxy, if none is running yet [default: 8080]
    #[arg(long, value_name = "PORT")]
    listen: Option<u16>,
    /// '$PORT' in it, in single quotes, stands for a free port. One word alone is read by the shell
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub async fn run(args: Args, state: Option<&Path>) -> anyhow::Result<ExitCode> {
    let state = StateFolder::named_or(state, || StateFolder::default_named("run"))?;
    let folder = std::env::current_dir()?;
    let hello = Hello { name: args.name.unwrap_or_else(|| Name::of_folder(&folder)), folder };
    let (service, command) = (Arc::new(hello.service()?), shell_text(&args.command)?);
    let watch = |number| signal(SignalKind::from_raw(number));
    let (mut interrupt, mut suspend) = (watch(libc::SIGINT)?, watch(libc::SIGTSTP)?);
    let (mut terminate, mut hangup, mut quit) = (watch(libc::SIGTERM)?, watch(libc::SIGHUP)?, watch(libc::SIGQUIT)?);
    let mut link = tokio::select! {
        link = Link::open(state.clone(), args.listen, hello) => link?,
        _ = interrupt.recv() => return Ok(ExitCode::from(128 + libc::SIGINT as u8)),
        _ = terminate.recv() => return Ok(ExitCode::from(128 + libc::SIGTERM as u8)),
    };

    let descriptor_limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let launcher =
        LocalLauncher::start(Settings { data_folder: state.join("data"), is_public: false, descriptor_limit })?;
    let inherited =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let variables = inherited.filter(|(name, _)| name != "PORT").collect();
    let Process { signals, events: mut news } =
        launcher.launch(Launch { service, command, own_folder: None, variables, streams: StandardStreams::Inherited });

    let mut kill_at = None;
    loop {
        let order = tokio::select! {
            heard = news.recv() => match heard.unwrap_or(ProcessEvent::Ended(Ending::lost())) {
                ProcessEvent::Ended(Ending::Exited(code)) => return Ok(ExitCode::from(code as u8)),
                ProcessEvent::Ended(Ending::Signalled(number)) => return Ok(ExitCode::from(128 + number as u8)),
                ProcessEvent::Ended(ending) => bail!("{ending}"),
                // The terminal stops only us.
                ProcessEvent::Frozen => {
                    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP)?;
                    Signal::Thaw
                }
                heard => {
                    link.tell(heard).await;
                    continue;
                }
            },
            order = link.next_signal() => match order {
                Some(order) => order,
                None => {
                    link.open_again().await?;
                    continue;
                }
            },
            _ = interrupt.recv() => Signal::Interrupt,
            _ = suspend.recv() => Signal::Freeze,
            _ = terminate.recv() => Signal::Terminate,
            _ = hangup.recv() => Signal::Terminate,
            _ = quit.recv() => Signal::Kill,
            () = tokio::time::sleep_until(kill_at.unwrap_or_else(tokio::time::Instant::now)), if kill_at.is_some() => Signal::Kill,
        };
        kill_at = match order {
            Signal::Terminate => kill_at.or(Some(tokio::time::Instant::now() + STOP_GRACE)),
            Signal::Kill => None,
            _ => kill_at,
        };
        // If it has ended, the news of that is on its way.
        let _ = signals.send(order);
    }
}

/// The proxy that `run` starts.
pub async fn host(args: ListenArgs, state: Option<&Path>) -> anyhow::Result<()> {
    // It is to outlast the terminal of the `run` that happened to be first.
    rustix::process::setsid()?;
    let options = args.options(state)?;
    let state = match StateFolder::claim(state.context("give --state")?) {
        // Another `run` was quicker. The one that started us takes our silence as a reason to try again.
        Err(error) if error.is::<FolderInUse>() => return Ok(()),
        claimed => claimed?,
    };
    server::run(Project::empty(state.path().into()), Supply::Guests, state, options).await
}

fn shell_text(words: &[String]) -> anyhow::Result<String> {
    if let [script] = words {
        return Ok(script.clone());
    }
    let quote = |word: &String| {
        let pieces = word
            .split("$PORT")
            .map(|piece| if piece.is_empty() && !word.is_empty() { Ok("".into()) } else { shlex::try_quote(piece) });
        Ok(pieces.collect::<Result<Vec<_>, _>>()?.join("${PORT}"))
    };
    words.iter().map(quote).collect::<anyhow::Result<Vec<_>>>().map(|words| format!("exec {}", words.join(" ")))
}
