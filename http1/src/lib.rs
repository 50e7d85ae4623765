//! HTTP/1.1 messages to and from bytes. Pure, and strict: what could be read two ways is an error.
//!
//! The client side only. The proxy uses it toward apps, and the load generator toward its target.

mod body;
mod hop_by_hop;
mod request;
mod response;

pub use body::{BodyDecoder, Decoded};
pub use hop_by_hop::{is_hop_by_hop, tokens};
pub use request::{BodyLength, RequestHead, frame_chunk};
pub use response::{Asked, HeadParser, ResponseHead};

/// For a response head, and for its trailers.
const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("a malformed response head ({0})")]
    Head(#[from] httparse::Error),
    #[error("a response head over 64 KB")]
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

#[cfg(test)]
mod tests;
