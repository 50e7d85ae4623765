//! Session affinity: a cookie that names the instance that served a client.

use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};

use super::origin::Scheme;

const NAME: &str = "idlewake_affinity";

pub(super) fn instance_in(headers: &HeaderMap) -> Option<u32> {
    let cookies = headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    cookies
        .filter_map(|cookie| str::from_utf8(cookie).ok())
        .find_map(|cookie| cookie.trim().strip_prefix(NAME)?.strip_prefix('=')?.parse().ok())
}

pub(super) fn set(headers: &mut HeaderMap, instance: u32, scheme: Scheme) {
    let secure = if scheme == Scheme::Https { "; Secure" } else { "" };
    if let Ok(cookie) = HeaderValue::try_from(format!("{NAME}={instance}; Path=/; HttpOnly; SameSite=Lax{secure}")) {
        headers.append(SET_COOKIE, cookie);
    }
}
