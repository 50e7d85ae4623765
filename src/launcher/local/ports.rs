//! Free ports, each promised to one instance at a time.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener};

use parking_lot::Mutex;

const ATTEMPTS: usize = 100;

/// The kernel would hand out a port again while its app is still booting.
#[derive(Default)]
pub(super) struct Ports(Mutex<HashSet<u16>>);

pub(super) struct Promise<'a> {
    ports: &'a Ports,
    number: u16,
}

impl Ports {
    pub fn promise(&self) -> io::Result<Promise<'_>> {
        for _ in 0..ATTEMPTS {
            let number = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            if self.0.lock().insert(number) {
                return Ok(Promise { ports: self, number });
            }
        }
        Err(io::Error::new(io::ErrorKind::AddrInUse, "no port is free"))
    }
}

impl Promise<'_> {
    pub fn number(&self) -> u16 {
        self.number
    }
}

impl Drop for Promise<'_> {
    fn drop(&mut self) {
        self.ports.0.lock().remove(&self.number);
    }
}
