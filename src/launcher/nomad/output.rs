//! What an allocation prints, on its way to the log.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use http_body_util::BodyExt;

use super::cluster::{Cluster, RETRY_PAUSE};
use super::job::TASK;
use crate::telemetry::{InstanceLog, LineSplitter};

/// For the instances beyond those that can have a stream each.
const POLL_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Output {
    stream: &'static str,
    lines: LineSplitter,
    offset: usize,
    /// An earlier proxy has logged what there is so far.
    skips_backlog: bool,
}

impl Output {
    pub fn new(stream: &'static str, log: Arc<InstanceLog>, skips_backlog: bool) -> Self {
        Self { stream, lines: LineSplitter::new(log), offset: 0, skips_backlog }
    }

    pub async fn follow(&mut self, cluster: &Cluster, allocation: &str) -> std::convert::Infallible {
        loop {
            // Nomad may be away for a while, and the next try goes on from the same place.
            let stream = cluster.log_streams.try_acquire().ok().filter(|_| !self.skips_backlog);
            let pause = if stream.is_some() || self.skips_backlog { RETRY_PAUSE } else { POLL_INTERVAL };
            let _ = match stream {
                Some(_held) => self.stream(cluster, allocation).await,
                None => self.catch_up(cluster, allocation).await,
            };
            tokio::time::sleep(pause).await;
        }
    }

    pub async fn catch_up(&mut self, cluster: &Cluster, allocation: &str) -> anyhow::Result<()> {
        let bytes = cluster.api.read(Method::GET, &self.target(allocation, false), None).await?;
        self.offset += bytes.len();
        if !std::mem::take(&mut self.skips_backlog) {
            self.lines.push(&bytes);
        }
        Ok(())
    }

    pub fn finish(self) {
        self.lines.finish();
    }

    async fn stream(&mut self, cluster: &Cluster, allocation: &str) -> anyhow::Result<()> {
        let mut body = cluster.api.open(Method::GET, &self.target(allocation, true), Vec::new()).await?.into_body();
        while let Some(Ok(bytes)) = body.frame().await.transpose()?.map(|frame| frame.into_data()) {
            self.offset += bytes.len();
            self.lines.push(&bytes);
        }
        Ok(())
    }

    fn target(&self, allocation: &str, follows: bool) -> String {
        format!(
            "client/fs/logs/{allocation}?task={TASK}&type={}&plain=true&follow={follows}&origin=start&offset={}",
            self.stream, self.offset
        )
    }
}
