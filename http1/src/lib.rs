//! HTTP/1.1 messages to and from bytes. The codec does no I/O, and is strict: what could be read two ways is an error.
//!
//! The proxy uses it toward clients and apps, and the load generator toward its target.

mod body;
mod error;
mod fields;
mod hop_by_hop;
mod request;
mod response;
mod server;
mod syntax;
mod target;

pub use body::{BodyDecoder, Decoded};
pub use error::ProtocolError;
pub use fields::{Fields, PassedFields, Presence, header_value};
pub use hop_by_hop::is_hop_by_hop;
pub use request::{BodyLength, RequestHead, frame_chunk};
pub use response::{Asked, HeadParser, Interim, ResponseHead};
pub use server::{RequestError, RequestParser, Terms, write_status_line};
pub use syntax::{starts_with_ignoring_case, tokens, write_field};
pub use target::RawTarget;

/// The size limit for a response head, and for its trailers.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;
pub const MAX_HEADERS: usize = 256;
/// A request's later interim responses are dropped.
pub const MAX_INTERIMS: usize = 8;

#[cfg(test)]
mod tests;
