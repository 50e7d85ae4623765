//! Which TCP sockets listen on this machine (sock_diag(7)).
//!
//! `/proc/net/tcp` says the same, but walks every connection to do so.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::bytes_at;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
const HEADER_BYTES: usize = 16;
/// The header, and `inet_diag_req_v2`.
const REQUEST_BYTES: usize = HEADER_BYTES + 56;
const MESSAGE_BYTES: usize = 72;

#[derive(Clone, Copy, Debug)]
pub struct Listener {
    pub address: SocketAddr,
    pub inode: u64,
    pub uid: u32,
}

/// Those on `port`, or all for 0. IPv4 first.
pub fn on_port(port: u16) -> io::Result<Vec<Listener>> {
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    let (mut found, mut buffer) = (Vec::new(), [0; 8192]);
    for family in [libc::AF_INET, libc::AF_INET6] {
        rustix::net::send(&socket, &request(family as u8, port), SendFlags::empty())?;
        'dump: loop {
            let (length, _) = rustix::net::recv(&socket, &mut buffer, RecvFlags::empty())?;
            let mut rest = &buffer[..length];
            while let Some((message, after)) = rest.split_at_checked(
                (u32::from_ne_bytes(bytes_at(rest, 0)) as usize).next_multiple_of(4).max(HEADER_BYTES),
            ) {
                let body = &message[HEADER_BYTES..];
                if u16::from_ne_bytes(bytes_at(message, 4)) == SOCK_DIAG_BY_FAMILY && body.len() >= MESSAGE_BYTES {
                    found.push(listener(body));
                    rest = after;
                    continue;
                }
                // The end, or an error. A kernel without IPv6 gives one for that family.
                match -i32::from_ne_bytes(bytes_at(body, 0)) {
                    code @ 1.. if family == libc::AF_INET => return Err(io::Error::from_raw_os_error(code)),
                    _ => break 'dump,
                }
            }
        }
    }
    found.retain(|listener| port == 0 || listener.address.port() == port);
    Ok(found)
}

fn request(family: u8, port: u16) -> Vec<u8> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let header =
        [&(REQUEST_BYTES as u32).to_ne_bytes()[..], &SOCK_DIAG_BY_FAMILY.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]]
            .concat();
    let mut request = [
        &header[..],
        &[family, libc::IPPROTO_TCP as u8, 0, 0],
        &(1u32 << TCP_LISTEN).to_ne_bytes(),
        &port.to_be_bytes(),
    ]
    .concat();
    request.resize(REQUEST_BYTES, 0);
    request
}

/// Reads an `inet_diag_msg`.
fn listener(message: &[u8]) -> Listener {
    let ip = if i32::from(message[0]) == libc::AF_INET {
        IpAddr::from(bytes_at::<4>(message, 8))
    } else {
        IpAddr::from(bytes_at::<16>(message, 8))
    };
    Listener {
        address: (ip.to_canonical(), u16::from_be_bytes(bytes_at(message, 4))).into(),
        uid: u32::from_ne_bytes(bytes_at(message, 64)),
        inode: u32::from_ne_bytes(bytes_at(message, 68)).into(),
    }
}
