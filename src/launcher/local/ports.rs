//! Free ports, each promised to one instance at a time.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr as UnixAddress, UnixDatagram};

use socket2::{Domain, Socket, Type};

/// Above those that the kernel hands out by default, which any program could be given while the app boots.
const QUIET_PORTS: RangeInclusive<u16> = 61_000..=65_535;
const ATTEMPTS: usize = 100;

pub(super) struct Promise {
    pub number: u16,
    /// Named after the port. So other proxies keep off it too, and a killed one holds none.
    _token: UnixDatagram,
}

impl Promise {
    pub fn of_any_port() -> io::Result<Self> {
        // The kernel chooses when the quiet ones run out.
        let quiet = std::iter::repeat_with(|| fastrand::u16(QUIET_PORTS)).take(ATTEMPTS);
        let mut attempts = quiet.chain([0; ATTEMPTS]).map(Self::of);
        let found = attempts.find(|attempt| !matches!(attempt, Err(error) if error.kind() == io::ErrorKind::AddrInUse));
        found.unwrap_or_else(|| Err(io::Error::new(io::ErrorKind::AddrInUse, "no port is free")))
    }

    fn of(port: u16) -> io::Result<Self> {
        // Without SO_REUSEADDR, which an app may not set either.
        let trial = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        trial.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())?;
        let number = trial.local_addr()?.as_socket().map_or(port, |bound| bound.port());
        let name = UnixAddress::from_abstract_name(format!("idlewake-port-{number}"))?;
        Ok(Self { number, _token: UnixDatagram::bind_addr(&name)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_promised_port_is_quiet_and_is_not_promised_again() {
        let promise = Promise::of_any_port().unwrap();
        assert!(QUIET_PORTS.contains(&promise.number));
        assert!(Promise::of(promise.number).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse));
    }
}
