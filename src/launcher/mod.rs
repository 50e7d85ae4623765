//! What runs instances.

pub mod local;

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use crate::config::Service;
use crate::telemetry::InstanceLog;

pub trait Launcher: Send + Sync {
    /// Returns at once. Whatever happens next, failure included, comes as [`News`].
    fn launch(&self, launch: Launch) -> Process;
}

pub struct Launch {
    pub service: Arc<Service>,
    /// All but `PORT`, which is the launcher's to choose.
    pub variables: BTreeMap<String, String>,
    pub log: Arc<InstanceLog>,
}

/// A running instance. Dropping it kills the instance. Each channel carries a few messages in all.
pub struct Process {
    pub signals: UnboundedSender<Signal>,
    pub news: UnboundedReceiver<News>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    Terminate,
    Kill,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum News {
    Spawned {
        pid: u32,
    },
    Listening(SocketAddr),
    /// Always the last. No process of the instance is left, and all its output is in the log.
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    /// It could not be started, or we lost track of it.
    Error(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exit status {code}"),
            Self::Signalled(signal) => write!(f, "signal {signal}"),
            Self::Error(cause) => f.write_str(cause),
        }
    }
}
