//! The proxy's side of `idlewake run`.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::JoinSet;

use crate::deploy::Fleet;
use crate::launcher::guest::{Guest, Hello, Welcome};
use crate::launcher::{Process, wire};

/// For the guest that started us.
const FIRST_WAIT: Duration = Duration::from_secs(10);
/// While the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Returns when the last guest has left.
pub(super) async fn host(socket: UnixListener, fleet: Arc<Fleet>) {
    let mut guests = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            accepted = socket.accept() => match accepted {
                Ok((stream, _)) => drop(guests.spawn(attend(stream, fleet.clone()))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            Some(_) = guests.join_next() => if guests.is_empty() { return },
            () = tokio::time::sleep(FIRST_WAIT), if guests.is_empty() => return,
        }
    }
}

async fn attend(mut stream: UnixStream, fleet: Arc<Fleet>) -> anyhow::Result<()> {
    let (reader, mut writer) = stream.split();
    let mut lines = BufReader::new(reader).lines();
    let hello: Hello = serde_json::from_str(&lines.next_line().await?.unwrap_or_default())?;
    let ((signals, mut orders), (outbox, news)) = (unbounded_channel(), unbounded_channel());
    let hosted = fleet.host(hello.service()?.into(), Arc::new(Guest::new(Process { signals, events: news })));
    let welcome: Welcome = hosted.as_ref().map(|version| version.url()).map_err(|error| format!("{error:#}"));
    // A guest that has gone shows in the next read.
    let _ = writer.write_all(&wire::encode(&welcome)?).await;
    let version = hosted?;
    let relay = async {
        loop {
            tokio::select! {
                Some(signal) = orders.recv() => writer.write_all(&wire::encode(&signal)?).await?,
                line = lines.next_line() => match line? {
                    Some(line) => drop(outbox.send(serde_json::from_str(&line)?)),
                    None => return Ok(()),
                },
            }
        }
    };
    let result = relay.await;
    fleet.dismiss(&version);
    result
}
