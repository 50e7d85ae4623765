//! One instance on the machine at a time may really have a port that its service insists on.

use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};

/// A name that the kernel lets only one socket have. Two apps that set `SO_REUSEPORT` would otherwise share their requests.
pub(super) struct PortClaim {
    _name: UnixDatagram,
}

impl PortClaim {
    /// Returns `None` if another instance or another program has the port.
    pub fn take(address: SocketAddr) -> Option<Self> {
        let name = net::SocketAddr::from_abstract_name(format!("idlewake-port-{}", address.port())).ok()?;
        let name = UnixDatagram::bind_addr(&name).ok()?;
        let trial = crate::sys::tcp::socket(address).ok()?;
        trial.set_reuse_address(true).ok()?;
        trial.bind(&address.into()).ok()?;
        Some(Self { _name: name })
    }
}
