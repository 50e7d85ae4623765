//! HTTP/1.1 messages to and from bytes. Pure, and strict: what could be read two ways is an error.
//!
//! The proxy uses it toward clients and apps, and the load generator toward its target.

mod body;
mod hop_by_hop;
mod request;
mod response;
mod server;

pub use body::{BodyDecoder, Decoded};
pub use hop_by_hop::{is_hop_by_hop, tokens};
pub use request::{BodyLength, RequestHead, frame_chunk};
pub use response::{Asked, Fields, HeadParser, PassedFields, Presence, ResponseHead};
pub use server::{RequestError, RequestParser, Terms, write_field, write_status_line};

/// For a response head, and for its trailers.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;
pub const MAX_HEADERS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("a malformed response head ({0})")]
    Head(#[from] httparse::Error),
    #[error("a response head over 64 KB or 256 headers")]
    HeadTooLarge,
    #[error("an invalid or conflicting Content-Length")]
    ContentLength,
    #[error("a Transfer-Encoding other than chunked alone, or one beside Content-Length")]
    TransferEncoding,
    #[error("a protocol switch that was not asked for")]
    UnexpectedUpgrade,
    #[error("a malformed chunk")]
    Chunk,
    #[error("only part of a response")]
    Truncated,
}

/// Digits only: no sign, no space.
fn decimal(text: &[u8]) -> Option<u64> {
    let digits = (1..=18).contains(&text.len()) && text.iter().all(u8::is_ascii_digit);
    digits.then(|| text.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')))
}

#[cfg(test)]
mod tests;
