//! What runs instances.

pub mod guest;
pub mod local;
pub mod nomad;
pub mod wire;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::config::Service;
use crate::engine::Usage;
use crate::telemetry::InstanceLog;
use crate::upstream::Address;

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Whether instances run on this machine, and so use its memory.
    pub runs_here: bool,
}

pub trait Launcher: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// What must be done once, before a pool's first launch.
    fn prepare(self: Arc<Self>, _blueprint: &dyn Fn() -> Blueprint) -> Option<Preparing> {
        None
    }

    /// Returns at once. Whatever happens next, failure included, comes as [`News`].
    fn launch(&self, launch: Launch) -> Process;
}

pub type Preparing = Pin<Box<dyn Future<Output = anyhow::Result<Vec<Survivor>>> + Send>>;

/// What all of a pool's instances have in common.
#[derive(Clone)]
pub struct Blueprint {
    pub service: Arc<Service>,
    pub command: String,
    pub variables: BTreeMap<String, String>,
    pub build_folder: Option<PathBuf>,
}

/// An instance that an earlier proxy left running. Dropping it ends it.
pub struct Survivor {
    pub name: u32,
    pub resume: Box<dyn FnOnce(Streams) -> Process + Send>,
}

pub struct Launch {
    pub service: Arc<Service>,
    /// For the shell.
    pub command: String,
    /// A folder to make for it, which its user owns.
    pub own_folder: Option<PathBuf>,
    /// The launcher adds those that depend on where the instance runs, such as `PORT`.
    pub variables: BTreeMap<String, String>,
    pub streams: Streams,
}

/// Where an instance's standard streams lead.
#[derive(Clone)]
pub enum Streams {
    Log(Arc<InstanceLog>),
    /// To this process's own, for a developer's command. It may listen on any port.
    Ours,
}

/// A running instance. Dropping it kills the instance. Both channels carry only a few messages a second.
pub struct Process {
    pub signals: UnboundedSender<Signal>,
    pub news: UnboundedReceiver<News>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    /// Say when it listens again.
    Probe,
    Freeze,
    /// Does nothing unless it is frozen.
    Thaw,
    /// Ctrl-C, which it may survive.
    Interrupt,
    Terminate,
    Kill,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    Placed {
        node: String,
    },
    /// With its process id, if that is on this machine.
    Spawned {
        pid: Option<u32>,
    },
    Listening(Address),
    WrongPort {
        expected: u16,
        actual: u16,
    },
    /// Something that the operator should know.
    Notice(String),
    Frozen,
    Measured(Usage),
    /// Always the last. No process of the instance is left, and all its output is in the log.
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    /// It could not be started, or we lost track of it.
    Error(String),
    /// We had no descriptor or process to spare for it.
    Exhausted(String),
    /// No node has room for it.
    NoCapacity(String),
}

impl Process {
    /// One that never ran.
    pub fn failed(cause: &str) -> Self {
        let (outbox, news) = unbounded_channel();
        let _ = outbox.send(News::Ended(Ending::Error(cause.into())));
        Self { signals: unbounded_channel().0, news }
    }
}

impl Ending {
    /// The news stopped without one.
    pub fn lost() -> Self {
        Self::Error("the launcher lost it".into())
    }
}

impl From<std::io::Error> for Ending {
    fn from(error: std::io::Error) -> Self {
        use rustix::io::Errno;
        match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::AGAIN | Errno::NOMEM | Errno::TOOMANYREFS) => {
                Self::Exhausted(format!("cannot start it for now: {error}"))
            }
            Some(_) => Self::Error(format!("cannot run it: {error}")),
            None => Self::Error(error.to_string()),
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exit status {code}"),
            Self::Signalled(signal) => write!(f, "signal {signal}"),
            Self::Error(cause) | Self::Exhausted(cause) | Self::NoCapacity(cause) => f.write_str(cause),
        }
    }
}
