//! The addresses that the proxy listens on.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use super::error::Result;
use super::section::{Field, Section};

const MOST_EXPOSED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ListenAddress {
    /// This is both families, since `localhost` may resolve to either.
    Loopback(u16),
    Exact(SocketAddr),
}

impl ListenAddress {
    /// The address to use where one socket must do.
    pub fn first(self) -> SocketAddr {
        match self {
            Self::Loopback(port) => (Ipv4Addr::LOCALHOST, port).into(),
            Self::Exact(address) => address,
        }
    }

    /// Whether it can be reached from beyond loopback.
    pub fn is_public(self) -> bool {
        !self.first().ip().to_canonical().is_loopback()
    }

    /// Whether some client's connection could be for either of the two.
    pub fn overlaps(self, other: Self) -> bool {
        let covers = |wide: Self, narrow: Self| match wide {
            Self::Loopback(_) => narrow.first().ip() == Ipv4Addr::LOCALHOST || is_ipv6_loopback(narrow),
            // `[::]` takes IPv4 too.
            Self::Exact(address) if address.ip().is_unspecified() => address.is_ipv6() || narrow.first().is_ipv4(),
            Self::Exact(address) => address == narrow.first(),
        };
        self.first().port() == other.first().port() && (covers(self, other) || covers(other, self))
    }
}

fn is_ipv6_loopback(address: ListenAddress) -> bool {
    address.first().is_ipv6() && address.first().ip().is_loopback()
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        if let Ok(port) = text.strip_prefix("localhost:").unwrap_or(text).parse() {
            return Ok(Self::Loopback(port));
        }
        text.parse()
            .map(Self::Exact)
            .map_err(|_| "give a port such as 8080, or an address such as 0.0.0.0:80 or [::]:80")
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.first().fmt(f)
    }
}

pub(super) fn read_exposed(keys: &Section<'_>) -> Result<Vec<ListenAddress>> {
    let Some(field) = keys.get("expose") else { return Ok(Vec::new()) };
    let is_internal = keys.read("internal", Field::flag)?.unwrap_or(false);
    let mut addresses: Vec<ListenAddress> = Vec::new();
    for item in field.short_list(MOST_EXPOSED)? {
        let text = item.text()?;
        let refusal = |remedy: &str| item.problem(format!("cannot hold `{text}`"), remedy);
        let address: ListenAddress = text.parse().map_err(refusal)?;
        if address.first().port() == 0 {
            return Err(refusal("give a port from 1 to 65535"));
        }
        if is_internal && address.is_public() {
            return Err(refusal("give a bare port, which is on loopback, or remove `internal`"));
        }
        if let Some(earlier) = addresses.iter().find(|earlier| earlier.overlaps(address)) {
            return Err(refusal(&format!("it overlaps {earlier}, so keep one of them; [::] takes IPv4 too")));
        }
        addresses.push(address);
    }
    Ok(addresses)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_overlap_when_one_client_could_reach_either() {
        let cases = [
            ("80", "80", true),
            ("80", "81", false),
            ("80", "127.0.0.1:80", true),
            ("80", "[::1]:80", true),
            ("80", "127.0.0.2:80", false),
            ("80", "0.0.0.0:80", true),
            ("[::]:80", "10.0.0.1:80", true),
            ("0.0.0.0:80", "[::1]:80", false),
            ("10.0.0.1:80", "10.0.0.2:80", false),
        ];
        for (first, second, expected) in cases {
            let first: ListenAddress = first.parse().unwrap();
            let second: ListenAddress = second.parse().unwrap();
            assert_eq!(first.overlaps(second), expected, "{first} and {second}");
            assert_eq!(second.overlaps(first), expected, "{second} and {first}");
        }
    }
}
