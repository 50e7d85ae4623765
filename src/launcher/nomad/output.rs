//! What an allocation prints, on its way to the log.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;

use super::api::RETRY_PAUSE;
use super::cluster::Cluster;
use super::job::TASK;
use super::log_cursor::{CursorStep, LogCursor, LogPiece};
use crate::telemetry::{InstanceLog, LineSplitter};

/// A log is polled this often when all the streams are taken.
const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// Nomad puts 64 KB in a frame.
const MAX_FRAME_BYTES: usize = 1 << 20;
/// After a rotation, one request finds the place gone, one finds the oldest file, and one goes on.
const MOST_REQUESTS: usize = 3;

/// A heartbeat has no fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct LogFrame {
    file: String,
    offset: u64,
    data: String,
}

pub(super) struct TaskOutput {
    stream: &'static str,
    lines: LineSplitter,
    cursor: LogCursor,
    /// An earlier proxy has logged what there is so far.
    skips_backlog: bool,
}

impl TaskOutput {
    pub fn new(stream: &'static str, log: Arc<InstanceLog>, skips_backlog: bool) -> Self {
        Self { stream, lines: LineSplitter::new(log), cursor: LogCursor::default(), skips_backlog }
    }

    /// Never returns. Nomad may be away for a while, and after a failure the next try goes on from the same place.
    pub async fn follow(&mut self, cluster: &Cluster, allocation: &str) {
        loop {
            let pause = if self.skips_backlog {
                let _ = self.catch_up(cluster, allocation).await;
                RETRY_PAUSE
            } else if let Ok(_stream) = cluster.log_streams.try_acquire() {
                let _ = self.read(cluster, allocation, true).await;
                RETRY_PAUSE
            } else {
                let _ = self.catch_up(cluster, allocation).await;
                POLL_INTERVAL
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Reads what the log holds now, and waits for no more.
    pub async fn catch_up(&mut self, cluster: &Cluster, allocation: &str) -> anyhow::Result<()> {
        cluster.api.in_turn(self.read(cluster, allocation, false)).await?;
        self.skips_backlog = false;
        Ok(())
    }

    pub fn finish(self) {
        self.lines.finish();
    }

    async fn read(&mut self, cluster: &Cluster, allocation: &str, follows: bool) -> anyhow::Result<()> {
        for _ in 0..MOST_REQUESTS {
            let target = format!(
                "client/fs/logs/{allocation}?task={TASK}&type={}&follow={follows}&origin=start&offset={}",
                self.stream,
                self.cursor.begin()
            );
            let mut body = cluster.api.open(Method::GET, &target, Vec::new()).await?.into_body();
            let mut received = Vec::new();
            while let Some(frame) = body.frame().await {
                let Ok(bytes) = frame?.into_data() else { break };
                received.extend_from_slice(&bytes);
                if !self.log_frames(&mut received)? {
                    break;
                }
            }
            if self.cursor.has_found_place() {
                break;
            }
        }
        Ok(())
    }

    /// Takes the whole frames off the front of `received`. Returns whether the rest of the answer is of use.
    fn log_frames(&mut self, received: &mut Vec<u8>) -> anyhow::Result<bool> {
        // No frame holds a brace but the one that ends it.
        while let Some(end) = received.iter().position(|byte| *byte == b'}') {
            let frame: LogFrame = serde_json::from_slice(&received[..=end])?;
            received.drain(..=end);
            let data = BASE64_STANDARD.decode(frame.data)?;
            if data.is_empty() {
                continue;
            }
            let file = frame.file.rsplit('.').next().unwrap_or_default().parse()?;
            match self.cursor.take(LogPiece { file, offset: frame.offset, length: data.len() }) {
                CursorStep::AskAgain => return Ok(false),
                CursorStep::LogFrom(_) if self.skips_backlog => {}
                CursorStep::LogFrom(start) => self.lines.push(&data[start..]),
            }
        }
        ensure!(received.len() < MAX_FRAME_BYTES, "a log frame is too large");
        Ok(true)
    }
}
