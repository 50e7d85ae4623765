//! Where an app listens.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::net::{TcpSocket, TcpStream, UnixStream};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(Arc<Path>),
}

impl Address {
    pub async fn connect(&self) -> io::Result<TcpStream> {
        match self {
            Self::Tcp(address) => {
                TcpSocket::from_std_stream(crate::sys::tcp::socket(*address)?.into()).connect(*address).await
            }
            // From here on we only read, write and close, which are the same for every stream socket.
            Self::Unix(path) => TcpStream::from_std(OwnedFd::from(UnixStream::connect(path).await?.into_std()?).into()),
        }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
