//! Instances as processes on this machine.
//!
//! The proxy never forks: that costs milliseconds once it has many sockets. A small
//! [`spawner`] forks one [`keeper`] for each instance, and the keeper starts the app.

mod accounts;
mod job;
mod keeper;
mod ports;
pub mod spawner;
mod spawner_link;

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::bail;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Ending, Launch, Launcher, News, Process, Signal, Streams, wire};
use crate::config::Service;
use crate::telemetry::LineSplitter;
use accounts::Account;
pub use accounts::{Owner, owner_of};
use job::Job;
use ports::Promise;
use spawner_link::SpawnerLink;

const OUTPUT_READ_SIZE: usize = 16 * 1024;
/// What a pipe can hold at the most, and so what can be left in it when the app has gone.
const PIPE_CAPACITY: usize = 1 << 20;

#[derive(Clone)]
pub struct LocalLauncher(Arc<Shared>);

pub struct Settings {
    /// Holds each service's `DATA_DIR`.
    pub data_folder: PathBuf,
    /// Whether the proxy listens beyond loopback.
    pub is_public: bool,
    /// Apps get the limit that we were started with: some walk or `select` on every possible descriptor.
    pub descriptor_limit: Option<u64>,
}

struct Shared {
    settings: Settings,
    spawner: SpawnerLink,
    /// By the name in the file. Looking a user up can take a network call.
    accounts: Mutex<HashMap<String, Option<Account>>>,
}

impl LocalLauncher {
    pub fn start(settings: Settings) -> io::Result<Self> {
        // Each service's own folder is private. This one lets its user through to it.
        crate::files::make_folder(&settings.data_folder)?;
        Ok(Self(Arc::new(Shared { settings, spawner: SpawnerLink::start()?, accounts: Mutex::default() })))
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
    fn launch(&self, launch: Launch) -> Process {
        let (signals, signal_inbox) = unbounded_channel();
        let (news_outbox, news) = unbounded_channel();
        let shared = self.0.clone();
        tokio::spawn(async move {
            let ending = shared.run(launch, signal_inbox, &news_outbox).await;
            let _ = news_outbox.send(News::Ended(ending.unwrap_or_else(Ending::from)));
        });
        Process { signals, news }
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
        mut signals: UnboundedReceiver<Signal>,
        news: &UnboundedSender<News>,
    ) -> io::Result<Ending> {
        let (control, keepers_end) = std::os::unix::net::UnixStream::pair()?;
        // One pipe for both streams keeps their lines in order.
        let (output, apps_end) = io::pipe()?;
        let (control_end, ours) =
            (keepers_end.as_fd(), [rustix::stdio::stderr(), rustix::stdio::stdout(), rustix::stdio::stdin()]);
        let (descriptors, mut lines) = match &launch.streams {
            Streams::Log(log) => (vec![control_end, apps_end.as_fd()], Some(LineSplitter::new(log.clone()))),
            Streams::Ours => ([&[control_end], &ours[..]].concat(), None),
        };
        self.spawner.request_keeper(&descriptors).await?;
        drop((keepers_end, apps_end));
        // Worked out while the spawner forks.
        let port = Promise::of_any_port()?;
        let account = self.account(&launch.service).map_err(io::Error::other)?;
        let job = Job::new(launch, account, port.number, &self.settings);
        control.set_nonblocking(true)?;
        let mut control = UnixStream::from_std(control)?;
        let (reports, mut orders) = control.split();
        // If no keeper could be forked, the news of that is there to read.
        let _ = orders.write_all(&wire::encode(&job)?).await;

        let mut reports = BufReader::with_capacity(512, reports).lines();
        let mut output = pipe::Receiver::from_owned_fd(output.into())?;
        let mut chunk = Vec::with_capacity(OUTPUT_READ_SIZE);
        let (mut output_open, mut ending) = (true, None);
        loop {
            tokio::select! {
                biased;
                // The socket closes only when the whole tree is gone.
                line = reports.next_line() => match line.ok().flatten().map(|line| serde_json::from_str(&line)).transpose()? {
                    Some(News::Ended(how)) => ending = Some(how),
                    Some(other) => drop(news.send(other)),
                    None => break,
                },
                signal = signals.recv() => match signal {
                    // A keeper that cannot hear it is gone, which the next read shows.
                    Some(signal) => drop(orders.write_all(&wire::encode(&signal)?).await),
                    None => break,
                },
                read = output.read_buf(&mut chunk), if output_open => {
                    output_open = read? > 0;
                    lines.iter_mut().for_each(|lines| lines.push(&chunk));
                    chunk.clear();
                    // An app that prints without pause must not hold up other instances' starts.
                    tokio::task::yield_now().await;
                }
            }
        }
        let mut rest = io::Read::take(io::PipeReader::from(output.into_nonblocking_fd()?), PIPE_CAPACITY as u64);
        // It ends in WouldBlock if the pipe was passed to a process that is not ours.
        let _ = io::Read::read_to_end(&mut rest, &mut chunk);
        if let Some(mut lines) = lines {
            lines.push(&chunk);
            lines.finish();
        }
        Ok(ending.unwrap_or_else(|| {
            let _ = std::fs::remove_dir_all(&job.temporary_folder);
            Ending::Error("its keeper was killed".into())
        }))
    }
}
