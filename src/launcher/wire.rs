//! Between the proxy and a keeper or a guest: lines of JSON. After the first, signals one way, news the other.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use serde::Serialize;

use crate::launcher::ProcessEvent;

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// One short write, so the lines of two threads do not mix. If the proxy is gone, the next read says so.
pub(super) fn tell(mut proxy: &UnixStream, news: &ProcessEvent) {
    let _ = encode(news).and_then(|line| proxy.write_all(&line));
}
