//! Between the proxy and a keeper: lines of JSON. A [`Job`] and then signals one way, news the other.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub entrypoint: String,
    pub folder: PathBuf,
    pub variables: BTreeMap<String, String>,
    pub port: u16,
    pub descriptor_limit: Option<u64>,
}

pub(super) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
