//! The proxy's side of `idlewake run`.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::accept::next_connection;
use crate::deploy::{self, DeployContext};
use crate::launcher::guest::{Guest, Hello, Welcome};
use crate::launcher::{Process, ProcessBackend, wire};

/// How long the proxy waits for the guest that started it.
const FIRST_WAIT: Duration = Duration::from_secs(10);

/// Returns when the last guest has left.
pub(super) async fn host(socket: UnixListener, deploys: Arc<DeployContext>) {
    let mut guests = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            (stream, _) = next_connection(|| socket.accept()) => {
                guests.spawn(attend(stream, deploys.clone()));
            }
            Some(_) = guests.join_next() => if guests.is_empty() { return },
            () = tokio::time::sleep(FIRST_WAIT), if guests.is_empty() => return,
        }
    }
}

/// Serves a guest's command as a version, for as long as the guest stays connected.
async fn attend(mut stream: UnixStream, deploys: Arc<DeployContext>) -> anyhow::Result<()> {
    let (reader, mut writer) = stream.split();
    let mut lines = BufReader::new(reader).lines();
    let hello: Hello = serde_json::from_str(&lines.next_line().await?.unwrap_or_default())?;
    let (process, backend) = Process::pair();
    let hosted = deploy::add_guest(&deploys, hello.service()?.into(), Arc::new(Guest::new(process)));
    let welcome: Welcome = hosted.as_ref().map(|version| version.url()).map_err(|error| format!("{error:#}"));
    // A guest that has gone shows in the next read.
    let _ = writer.write_all(&wire::encode(&welcome)?).await;
    let version = hosted?;
    let result = relay(lines, writer, backend).await;
    deploy::remove_guest(&deploys, &version);
    result
}

/// Passes signals to the guest and its events back, until it has gone.
async fn relay(
    mut lines: Lines<BufReader<ReadHalf<'_>>>,
    mut writer: WriteHalf<'_>,
    mut backend: ProcessBackend,
) -> anyhow::Result<()> {
    loop {
        tokio::select! {
            Some(signal) = backend.signals.recv() => writer.write_all(&wire::encode(&signal)?).await?,
            line = lines.next_line() => {
                let Some(line) = line? else { return Ok(()) };
                let _ = backend.events.send(serde_json::from_str(&line)?);
            }
        }
    }
}
