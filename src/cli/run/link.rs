//! A `run`'s connection to the shared proxy, which it starts if there is none.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::time::Instant;

use crate::launcher::guest::{Hello, Welcome};
use crate::launcher::{ProcessEvent, Signal, wire};
use crate::store::{Socket, StateFolder};

/// A proxy that is ending has the state folder until its last requests are done.
const PATIENCE: Duration = Duration::from_secs(45);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

type Stream = Lines<BufReader<UnixStream>>;

pub(super) struct Link {
    state: PathBuf,
    port: Option<u16>,
    hello: Hello,
    stream: Option<Stream>,
    /// What a new proxy needs to be told.
    told: Vec<ProcessEvent>,
}

impl Link {
    pub async fn open(state: PathBuf, port: Option<u16>, hello: Hello) -> anyhow::Result<Self> {
        let mut link = Self { state: std::path::absolute(state)?, port, hello, stream: None, told: Vec::new() };
        link.open_again().await.map(|()| link)
    }

    pub async fn open_again(&mut self) -> anyhow::Result<()> {
        let (deadline, mut started) = (Instant::now() + PATIENCE, None::<Child>);
        let (stream, welcome) = loop {
            if let Ok(Ok(joined)) = tokio::time::timeout(PATIENCE, self.join()).await {
                break joined;
            }
            if let Some(ended) = started.take_if(|proxy| !matches!(proxy.try_wait(), Ok(None))) {
                let mut complaint = String::new();
                ended.stderr.map(|mut errors| errors.read_to_string(&mut complaint));
                // Otherwise another `run` was quicker.
                if !complaint.is_empty() {
                    bail!("{}", complaint.trim().trim_start_matches("error: "));
                }
            }
            if Instant::now() > deadline {
                bail!(
                    "another proxy is using {}, and takes no commands to run; give another --state",
                    self.state.display()
                );
            }
            if started.is_none() {
                started = Some(self.start_proxy().context("cannot start the proxy")?);
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        };
        let url = welcome.map_err(|refusal| anyhow!(refusal))?;
        let port = url.parse::<http::Uri>()?.port_u16().unwrap_or(80);
        if self.port.is_some_and(|wanted| wanted != 0 && wanted != port) {
            eprintln!("note: --listen has no effect, as the proxy is running already");
        }
        println!("{url}");
        (self.stream, self.port) = (Some(stream), Some(port));
        for news in std::mem::take(&mut self.told) {
            self.tell(news).await;
        }
        Ok(())
    }

    async fn join(&self) -> anyhow::Result<(Stream, Welcome)> {
        let mut stream = UnixStream::connect(StateFolder::open(&self.state)?.socket(Socket::Guests)).await?;
        stream.write_all(&wire::encode(&self.hello)?).await?;
        let mut lines = BufReader::new(stream).lines();
        let welcome = serde_json::from_str(&lines.next_line().await?.unwrap_or_default())?;
        Ok((lines, welcome))
    }

    fn start_proxy(&self) -> std::io::Result<Child> {
        Command::new(std::env::current_exe()?)
            .arg0("idlewake")
            .args(["host", "--workers", "1", "--state"])
            .arg(&self.state)
            .args(self.port.map(|port| format!("--listen={port}")))
            .current_dir("/")
            .env_remove("NOTIFY_SOCKET")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
    }

    /// If the proxy has gone, the next read says so.
    pub async fn tell(&mut self, news: ProcessEvent) {
        if let (Some(stream), Ok(line)) = (&mut self.stream, wire::encode(&news)) {
            let _ = stream.get_mut().write_all(&line).await;
        }
        match news {
            ProcessEvent::Notice(text) => eprintln!("idlewake: {text}"),
            ProcessEvent::Spawned { .. } | ProcessEvent::Listening(_) => {
                self.told.retain(|earlier| std::mem::discriminant(earlier) != std::mem::discriminant(&news));
                self.told.push(news);
            }
            _ => {}
        }
    }

    /// `None` when the proxy has gone.
    pub async fn next_signal(&mut self) -> Option<Signal> {
        serde_json::from_str(&self.stream.as_mut()?.next_line().await.ok()??).ok()
    }
}
