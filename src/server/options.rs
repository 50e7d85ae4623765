//! What a command line can ask of a proxy.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::config::ListenAddress;

pub const DEFAULT_PORT: u16 = 8080;

pub struct Options {
    /// With no address and no inherited listener, the proxy listens on loopback at [`DEFAULT_PORT`].
    pub listen: Vec<ListenAddress>,
    pub tls_listen: Vec<ListenAddress>,
    /// Where the admin API is to listen on TCP.
    pub admin: Option<ListenAddress>,
    pub admin_hosts: Vec<String>,
    /// Where a cluster's nodes fetch a version's files from.
    pub advertise: Option<IpAddr>,
    pub local_ca: PathBuf,
    pub workers: usize,
    /// If this is false, cron jobs run only on command.
    pub keeps_schedules: bool,
    /// Makes the text to print once the proxy is up, from its port.
    pub epilogue: Option<fn(u16) -> String>,
}

/// Where the services come from.
pub enum ServiceSource {
    Files {
        path: PathBuf,
        watches: bool,
    },
    /// Each `idlewake run` brings one service, and the proxy ends with the last of them.
    Guests,
}

impl ServiceSource {
    /// The file or folder that a reload reads.
    pub(super) fn path(&self) -> Option<PathBuf> {
        match self {
            Self::Files { path, .. } => Some(path.clone()),
            Self::Guests => None,
        }
    }

    /// Whether a local client is a developer, who may be shown an app's output.
    pub(super) fn is_for_developer(&self) -> bool {
        match self {
            Self::Files { watches, .. } => *watches,
            Self::Guests => true,
        }
    }
}
