//! A URL, and the addresses behind it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, ensure};
use http::Uri;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Target {
    /// What the request says.
    uri: Uri,
    /// Where it goes, which a `Host` header does not change.
    host: String,
    port: u16,
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        const EXAMPLE: &str = "give a URL such as http://localhost:8080/path";
        let uri: Uri =
            if text.contains("://") { text.parse() } else { format!("http://{text}").parse() }.context(EXAMPLE)?;
        let default_port = match uri.scheme_str() {
            Some("http") => 80,
            Some("https") => 443,
            _ => anyhow::bail!("only http and https are spoken; {EXAMPLE}"),
        };
        let authority = uri.authority().filter(|authority| !authority.host().is_empty()).context(EXAMPLE)?;
        ensure!(!authority.as_str().contains('@'), "send the credentials in a header, with -H 'Authorization: ...'");
        let port = match &authority.as_str()[authority.host().len()..] {
            "" => default_port,
            _ => authority.port_u16().context("the port must be a number up to 65535")?,
        };
        Ok(Self { host: authority.host().trim_matches(['[', ']']).to_ascii_lowercase(), port, uri })
    }
}

impl Target {
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub(super) fn is_https(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    pub fn connect_to(&mut self, address: SocketAddr) {
        (self.host, self.port) = (address.ip().to_string(), address.port());
    }

    pub(super) fn set_authority(&mut self, authority: &str) -> anyhow::Result<()> {
        let mut parts = self.uri.clone().into_parts();
        parts.authority = Some(authority.parse().with_context(|| format!("`{authority}` is not a host"))?);
        self.uri = Uri::from_parts(parts)?;
        Ok(())
    }

    /// At least one.
    pub async fn addresses(&self) -> anyhow::Result<Vec<SocketAddr>> {
        // Many resolvers do not know that names under localhost are loopback (RFC 6761).
        if self.host.trim_end_matches('.').rsplit('.').next() == Some("localhost") {
            return Ok(vec![(Ipv4Addr::LOCALHOST, self.port).into(), (Ipv6Addr::LOCALHOST, self.port).into()]);
        }
        let found = tokio::net::lookup_host((self.host(), self.port)).await;
        let addresses: Vec<_> = found.with_context(|| format!("cannot find the address of {}", self.host))?.collect();
        ensure!(!addresses.is_empty(), "{} has no address", self.host);
        Ok(addresses)
    }
}
