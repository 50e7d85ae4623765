//! The cookies that keep a client on one instance, and on one version.

use std::fmt::Display;

use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};

use crate::proxy::listener::Scheme;

pub(in crate::proxy) struct Cookie {
    name: &'static str,
    attributes: &'static str,
}

pub(in crate::proxy) const INSTANCE: Cookie = Cookie { name: "idlewake_affinity", attributes: "; HttpOnly" };
/// This has Google's name. Pages may set it, to choose their version.
pub(in crate::proxy) const SHARD: Cookie = Cookie { name: "GOOGAPPUID", attributes: "; Max-Age=31536000" };

impl Cookie {
    pub fn value_in<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let cookies = headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        cookies
            .filter_map(|cookie| str::from_utf8(cookie).ok())
            .find_map(|cookie| cookie.trim().strip_prefix(self.name)?.strip_prefix('='))
    }

    pub fn set(&self, headers: &mut HeaderMap, value: impl Display, scheme: Scheme) {
        let Self { name, attributes } = self;
        let secure = if scheme == Scheme::Https { "; Secure" } else { "" };
        if let Ok(cookie) = HeaderValue::try_from(format!("{name}={value}; Path=/{attributes}; SameSite=Lax{secure}")) {
            headers.append(SET_COOKIE, cookie);
        }
    }
}
