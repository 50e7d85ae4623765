//! Free ports, each reserved for one instance at a time.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::unix::net::UnixDatagram;

use socket2::{Domain, Socket, Type};

/// The kernel hands out lower ports by default, so any program could be given one of those while the app boots.
const QUIET_PORTS: RangeInclusive<u16> = 61_000..=65_535;
const ATTEMPTS: usize = 100;

pub(super) struct PortReservation {
    pub number: u16,
    /// A socket that is named after the port. So other proxies keep off the port too, and a killed proxy holds none.
    _token: UnixDatagram,
}

impl PortReservation {
    pub fn of_any_port() -> io::Result<Self> {
        let quiet = std::iter::repeat_with(|| fastrand::u16(QUIET_PORTS)).take(ATTEMPTS);
        // Port 0 lets the kernel choose, for when the quiet ports run out.
        for port in quiet.chain([0; ATTEMPTS]) {
            match Self::of(port) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                result => return result,
            }
        }
        Err(io::Error::new(io::ErrorKind::AddrInUse, "no port is free"))
    }

    fn of(port: u16) -> io::Result<Self> {
        // The trial does without SO_REUSEADDR, since the app may not set that either.
        let trial = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        trial.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())?;
        let number = trial.local_addr()?.as_socket().map_or(port, |bound| bound.port());
        let token = crate::sys::sockets::claim_abstract_name(&format!("idlewake-port-{number}"))?;
        Ok(Self { number, _token: token })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_is_quiet_and_is_not_reserved_again() {
        let reservation = PortReservation::of_any_port().unwrap();
        assert!(QUIET_PORTS.contains(&reservation.number));
        assert!(PortReservation::of(reservation.number).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse));
    }
}
