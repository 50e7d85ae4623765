//! Instances as processes on this machine.
//!
//! The proxy never forks: that costs milliseconds once it has many sockets. A small
//! [`spawner`] forks one [`keeper`] for each instance, and the keeper starts the app.

mod entrypoint;
mod keeper;
mod ports;
pub mod spawner;
mod spawner_link;
mod wire;

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Ending, Launch, Launcher, News, Process, Signal};
use crate::telemetry::LineSplitter;
use ports::Ports;
use spawner_link::SpawnerLink;
use wire::Job;

const OUTPUT_READ_SIZE: usize = 16 * 1024;
/// What a pipe can hold at the most, and so what can be left in it when the app has gone.
const PIPE_CAPACITY: usize = 1 << 20;

#[derive(Clone)]
pub struct LocalLauncher(Arc<Shared>);

struct Shared {
    spawner: SpawnerLink,
    ports: Ports,
    /// Apps get the limit that we were started with: some walk or `select` on every possible descriptor.
    descriptor_limit: Option<u64>,
}

impl LocalLauncher {
    pub fn start(descriptor_limit: Option<u64>) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared { spawner: SpawnerLink::start()?, ports: Ports::default(), descriptor_limit })))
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
            let _ = news_outbox
                .send(News::Ended(ending.unwrap_or_else(|error| Ending::Error(format!("cannot run it: {error}")))));
        });
        Process { signals, news }
    }
}

impl Shared {
    async fn run(
        &self,
        launch: Launch,
        mut signals: UnboundedReceiver<Signal>,
        news: &UnboundedSender<News>,
    ) -> io::Result<Ending> {
        let Launch { service, mut variables, log } = launch;
        let port = self.ports.promise()?;
        variables.insert("PORT".into(), port.number().to_string());
        let job = Job {
            entrypoint: service.entrypoint.clone(),
            folder: service.folder.clone(),
            variables,
            port: port.number(),
            descriptor_limit: self.descriptor_limit,
        };

        let (control, keepers_end) = std::os::unix::net::UnixStream::pair()?;
        // One pipe for both streams keeps their lines in order.
        let (output, apps_end) = io::pipe()?;
        self.spawner.request_keeper(&[keepers_end.as_fd(), apps_end.as_fd()]).await?;
        drop((keepers_end, apps_end));
        control.set_nonblocking(true)?;
        let mut control = UnixStream::from_std(control)?;
        let (reports, mut orders) = control.split();
        orders.write_all(&wire::encode(&job)?).await?;

        let mut reports = BufReader::with_capacity(512, reports).lines();
        let mut output = pipe::Receiver::from_owned_fd(output.into())?;
        let (mut lines, mut chunk) = (LineSplitter::new(log), Vec::with_capacity(OUTPUT_READ_SIZE));
        let (mut output_open, mut ending) = (true, Ending::Error("its keeper was killed".into()));
        loop {
            tokio::select! {
                biased;
                // The socket closes only when the whole tree is gone.
                line = reports.next_line() => match line.ok().flatten().map(|line| serde_json::from_str(&line)).transpose()? {
                    Some(News::Ended(how)) => ending = how,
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
                    lines.push(&chunk);
                    chunk.clear();
                    // An app that prints without pause must not hold up other instances' starts.
                    tokio::task::yield_now().await;
                }
            }
        }
        let mut rest = io::Read::take(io::PipeReader::from(output.into_nonblocking_fd()?), PIPE_CAPACITY as u64);
        // It ends in WouldBlock if the pipe was passed to a process that is not ours.
        let _ = io::Read::read_to_end(&mut rest, &mut chunk);
        lines.push(&chunk);
        lines.finish();
        Ok(ending)
    }
}
