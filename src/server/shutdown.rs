//! Stopping without losing a request.

use std::io;
use std::sync::Arc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;

use crate::driver::Pool;
use crate::engine::Command;
use crate::proxy::Workers;

pub(super) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub fn watch() -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

/// Clients first, while the pools still run, so that even a queued request is served.
pub(super) async fn drain(workers: Workers, pools: Vec<Arc<Pool>>) {
    let limit = pools.iter().map(|pool| pool.service.lifecycle.drain_timeout).max().unwrap_or_default();
    workers.drain(limit).await;
    let stopping: JoinSet<_> = pools.into_iter().map(|pool| async move { pool.operate(Command::Stop).await }).collect();
    stopping.join_all().await;
}
