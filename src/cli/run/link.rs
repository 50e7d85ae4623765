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

type ProxyLines = Lines<BufReader<UnixStream>>;

pub(super) struct ProxyLink {
    state: PathBuf,
    port: Option<u16>,
    hello: Hello,
    stream: Option<ProxyLines>,
    /// The events that a new proxy needs to be told again.
    told: Vec<ProcessEvent>,
}

impl ProxyLink {
    pub async fn open(state: PathBuf, port: Option<u16>, hello: Hello) -> anyhow::Result<Self> {
        let mut link = Self { state: std::path::absolute(state)?, port, hello, stream: None, told: Vec::new() };
        link.connect().await?;
        Ok(link)
    }

    /// Joins the proxy, prints the command's URL, and tells the proxy what an earlier one knew.
    pub async fn connect(&mut self) -> anyhow::Result<()> {
        let (stream, welcome) = self.join_or_start_proxy().await?;
        let url = welcome.map_err(|refusal| anyhow!(refusal))?;
        let port = url.parse::<http::Uri>()?.port_u16().unwrap_or(80);
        if self.port.is_some_and(|wanted| wanted != 0 && wanted != port) {
            eprintln!("note: --listen has no effect, as the proxy is running already");
        }
        println!("{url}");
        self.stream = Some(stream);
        self.port = Some(port);
        for event in std::mem::take(&mut self.told) {
            self.tell(event).await;
        }
        Ok(())
    }

    async fn join_or_start_proxy(&self) -> anyhow::Result<(ProxyLines, Welcome)> {
        let deadline = Instant::now() + PATIENCE;
        let mut started: Option<Child> = None;
        loop {
            if let Ok(Ok(joined)) = tokio::time::timeout(PATIENCE, self.join()).await {
                return Ok(joined);
            }
            if let Some(ended) = started.take_if(|proxy| !matches!(proxy.try_wait(), Ok(None))) {
                pass_on_complaint(ended)?;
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
        }
    }

    async fn join(&self) -> anyhow::Result<(ProxyLines, Welcome)> {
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
    pub async fn tell(&mut self, event: ProcessEvent) {
        if let Some(stream) = &mut self.stream
            && let Ok(line) = wire::encode(&event)
        {
            let _ = stream.get_mut().write_all(&line).await;
        }
        match event {
            ProcessEvent::Notice(text) => eprintln!("idlewake: {text}"),
            ProcessEvent::Spawned { .. } | ProcessEvent::Listening(_) => {
                self.told.retain(|earlier| std::mem::discriminant(earlier) != std::mem::discriminant(&event));
                self.told.push(event);
            }
            _ => {}
        }
    }

    /// Returns `None` when the proxy has gone.
    pub async fn next_signal(&mut self) -> Option<Signal> {
        let Ok(Some(line)) = self.stream.as_mut()?.next_line().await else { return None };
        serde_json::from_str(&line).ok()
    }
}

/// Fails with what a proxy printed before it ended. One that only lost the state folder to another prints nothing.
fn pass_on_complaint(proxy: Child) -> anyhow::Result<()> {
    let mut complaint = String::new();
    if let Some(mut errors) = proxy.stderr {
        let _ = errors.read_to_string(&mut complaint);
    }
    if !complaint.is_empty() {
        bail!("{}", complaint.trim().trim_start_matches("error: "));
    }
    Ok(())
}
