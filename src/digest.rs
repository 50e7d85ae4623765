//! SHA-256 digests and secrets, as hex.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256};

pub fn of(bytes: &[u8]) -> String {
    hex(aws_lc_rs::digest::digest(&SHA256, bytes).as_ref())
}

pub fn of_file(path: &Path) -> io::Result<String> {
    of_open(File::open(path)?)
}

pub fn of_open(file: File) -> io::Result<String> {
    let mut digest = Context::new(&SHA256);
    let mut reader = BufReader::with_capacity(64 * 1024, file);
    loop {
        let piece = reader.fill_buf()?;
        if piece.is_empty() {
            break;
        }
        digest.update(piece);
        let length = piece.len();
        reader.consume(length);
    }
    Ok(hex(digest.finish().as_ref()))
}

/// A secret of 32 hex digits.
pub fn random_secret() -> anyhow::Result<String> {
    let mut secret = [0; 16];
    aws_lc_rs::rand::fill(&mut secret)?;
    Ok(hex(&secret))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
