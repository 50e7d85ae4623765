//! Instances as processes on this machine.
//!
//! The proxy never forks: that costs milliseconds once it has many sockets. A small
//! [`spawner`] forks one [`keeper`] for each instance, and the keeper starts the app.

mod accounts;
mod job;
mod keeper;
mod orphans;
mod output;
mod ports;
pub mod spawner;
mod spawner_link;
mod temporary;

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Ending, Launch, Launcher, Process, ProcessEvent, Signal, StandardStreams, wire};
use crate::config::Service;
use accounts::Account;
pub use accounts::owner_of;
use job::Job;
use orphans::Marks;
use output::{Output, Pace};
use ports::Promise;
use spawner_link::SpawnerLink;
use temporary::TemporaryFolders;

/// Only a process stuck in the kernel outlasts SIGKILL by this much.
const KILL_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct LocalLauncher(Arc<Shared>);

pub struct Settings {
    /// Holds each service's `DATA_DIR`. The folder `tmp` beside it holds each one's `TMPDIR`.
    pub data_folder: PathBuf,
    /// Whether the proxy listens beyond loopback.
    pub is_public: bool,
    /// Apps get the limit that we were started with: some walk or `select` on every possible descriptor.
    pub descriptor_limit: Option<u64>,
}

struct Shared {
    settings: Settings,
    spawner: SpawnerLink,
    marks: Marks,
    temporary_folders: TemporaryFolders,
    output_pace: Pace,
    /// By the name in the file. Looking a user up can take a network call.
    accounts: Mutex<HashMap<String, Option<Account>>>,
}

impl LocalLauncher {
    pub fn start(mut settings: Settings) -> io::Result<Self> {
        // Each service's own folder is private. This one lets its user through to it.
        crate::files::make_folder(&settings.data_folder)?;
        // The links on the way to the state folder are the operator's. Keepers refuse any that appear later.
        if let Some((state, name)) = settings.data_folder.parent().zip(settings.data_folder.file_name()) {
            settings.data_folder = state.canonicalize()?.join(name);
        }
        Ok(Self(Arc::new(Shared {
            marks: Marks::claim(&settings.data_folder)?,
            temporary_folders: TemporaryFolders::open(settings.data_folder.with_file_name("tmp"))?,
            spawner: SpawnerLink::start()?,
            output_pace: Pace::new(),
            accounts: Mutex::default(),
            settings,
        })))
    }

    /// Says so now if the service's user could never run it.
    pub fn vet(&self, service: &Service) -> anyhow::Result<()> {
        if let Some(account) = self.0.account(service)?
            && let Some(barrier) =
                [&service.folder, &self.0.settings.data_folder].into_iter().find_map(|path| account.barrier(path))
        {
            bail!(
                "user `{}` may not enter {}; keep the app and the --state folder elsewhere, such as under /srv",
                account.name,
                barrier.display()
            );
        }
        Ok(())
    }

    /// Kills whatever still runs, and returns when no process of ours is left.
    pub async fn finish(&self) {
        self.0.spawner.finish().await;
    }
}

impl Launcher for LocalLauncher {
    fn capabilities(&self) -> crate::launcher::Capabilities {
        crate::launcher::Capabilities::LOCAL
    }

    fn launch(&self, launch: Launch) -> Process {
        let (signals, signal_inbox) = unbounded_channel();
        let (news_outbox, news) = unbounded_channel();
        let shared = self.0.clone();
        tokio::spawn(async move {
            let ending = shared.run(launch, signal_inbox, &news_outbox).await;
            let _ = news_outbox.send(ProcessEvent::Ended(ending.unwrap_or_else(Ending::from)));
            shared.temporary_folders.sweep_if_due();
        });
        Process { signals, events: news }
    }
}

impl Shared {
    fn account(&self, service: &Service) -> anyhow::Result<Option<Account>> {
        let Some(user) = &service.containment.user else { return Ok(None) };
        let mut accounts = self.accounts.lock();
        if !accounts.contains_key(user) {
            accounts.insert(user.clone(), Account::to_become(user)?);
        }
        Ok(accounts[user].clone())
    }

    async fn run(
        &self,
        launch: Launch,
        signals: UnboundedReceiver<Signal>,
        news: &UnboundedSender<ProcessEvent>,
    ) -> io::Result<Ending> {
        let (control, keepers_end) = std::os::unix::net::UnixStream::pair()?;
        // One pipe for both streams keeps their lines in order.
        let (output, apps_end) = io::pipe()?;
        let (control_end, ours) =
            (keepers_end.as_fd(), [rustix::stdio::stderr(), rustix::stdio::stdout(), rustix::stdio::stdin()]);
        let (descriptors, log) = match &launch.streams {
            StandardStreams::Log(log) => (vec![control_end, apps_end.as_fd()], Some(log.clone())),
            StandardStreams::Inherited => ([&[control_end], &ours[..]].concat(), None),
        };
        self.spawner.request_keeper(&descriptors).await?;
        drop((keepers_end, apps_end));
        // Worked out while the spawner forks.
        let port = Promise::of_any_port()?;
        let account = self.account(&launch.service).map_err(io::Error::other)?;
        let _tenancy = self.temporary_folders.enter(&launch.service.id.service);
        let job = Job::new(launch, account, port.number, self);
        let mut output = log.map(|log| Output::new(output, log, &self.output_pace)).transpose()?;
        control.set_nonblocking(true)?;
        let mut control = UnixStream::from_std(control)?;
        // If no keeper could be forked, the news of that is there to read.
        let _ = control.write_all(&wire::encode(&job)?).await;

        let ending = tokio::select! {
            biased;
            ending = relay(control, signals, news) => ending?,
            Some(()) = async { output.as_mut()?.follow().await; Some(()) } => None,
        };
        let ending = match ending {
            Some(ending) => ending,
            None => {
                tokio::task::spawn_blocking(move || clean_up_for_keeper(&job)).await?;
                Ending::Error("its keeper was killed".into())
            }
        };
        if let Some(output) = output {
            output.finish().await?;
        }
        Ok(ending)
    }
}

/// Passes signals to a keeper and its news back, until it is gone. Returns how the app ended, if the keeper said.
async fn relay(
    mut control: UnixStream,
    mut signals: UnboundedReceiver<Signal>,
    news: &UnboundedSender<ProcessEvent>,
) -> io::Result<Option<Ending>> {
    let (reports, mut orders) = control.split();
    let mut reports = BufReader::with_capacity(512, reports).lines();
    let mut ending = None;
    let mut is_wanted = true;
    loop {
        tokio::select! {
            biased;
            line = reports.next_line() => match line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) {
                Some(ProcessEvent::Ended(how)) => ending = Some(how),
                Some(other) => drop(news.send(other)),
                None => return Ok(ending),
            },
            signal = signals.recv(), if is_wanted => {
                is_wanted = signal.is_some();
                // A keeper that cannot hear it is gone, which the next read shows.
                let _ = orders.write_all(&wire::encode(&signal.unwrap_or(Signal::Kill))?).await;
            }
        }
    }
}

/// The spawner kills a dead keeper's processes before we hear of it, unless it was killed too.
fn clean_up_for_keeper(job: &Job) {
    job.mark.kill_all();
    if let Some(folder) = &job.scratch_folder {
        let _ = keeper::remove_scratch(folder);
    }
}
