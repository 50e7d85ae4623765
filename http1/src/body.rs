//! Bytes to a body, in each of the three framings.

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{MAX_HEAD_BYTES, MAX_HEADERS, ProtocolError, is_hop_by_hop};

/// The size limit for the line with a chunk's size and its extensions.
const MAX_CHUNK_LINE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyDecoder {
    /// This many bytes are left. Every framing ends as `Length(0)`.
    Length(u64),
    UntilClose,
    ChunkSize,
    /// This many bytes are left in the chunk, and then its line break.
    ChunkData(u64),
    Trailers,
}

#[derive(Debug, PartialEq)]
pub enum Decoded {
    Data(Bytes),
    Trailers(HeaderMap),
    NeedMore,
    End,
}

impl BodyDecoder {
    pub fn decode(&mut self, received: &mut BytesMut) -> Result<Decoded, ProtocolError> {
        loop {
            match self {
                Self::Length(0) => return Ok(Decoded::End),
                _ if received.is_empty() => return Ok(Decoded::NeedMore),
                Self::UntilClose => return Ok(Decoded::Data(received.split().freeze())),
                Self::ChunkData(0) => match received[..] {
                    [b'\r'] => return Ok(Decoded::NeedMore),
                    [b'\r', b'\n', ..] => {
                        received.advance(2);
                        *self = Self::ChunkSize;
                    }
                    _ => return Err(ProtocolError::Chunk),
                },
                Self::Length(left) | Self::ChunkData(left) => {
                    let count = (*left).min(received.len() as u64);
                    *left -= count;
                    return Ok(Decoded::Data(received.split_to(count as usize).freeze()));
                }
                Self::ChunkSize => match chunk_size(received)? {
                    Some(0) => *self = Self::Trailers,
                    Some(size) => *self = Self::ChunkData(size),
                    None => return Ok(Decoded::NeedMore),
                },
                Self::Trailers => {
                    let Some(trailers) = trailers(received)? else { return Ok(Decoded::NeedMore) };
                    *self = Self::Length(0);
                    return Ok(if trailers.is_empty() { Decoded::End } else { Decoded::Trailers(trailers) });
                }
            }
        }
    }

    /// Tells the decoder that the stream has ended, which only one framing allows.
    pub fn close(&mut self) -> Result<(), ProtocolError> {
        if !matches!(self, Self::UntilClose | Self::Length(0)) {
            return Err(ProtocolError::Truncated);
        }
        *self = Self::Length(0);
        Ok(())
    }

    pub fn remaining(self) -> Option<u64> {
        if let Self::Length(left) = self { Some(left) } else { None }
    }

    /// Takes the rest of the body, if its length is known and all of it has come.
    pub fn take_whole(&mut self, received: &mut BytesMut) -> Option<Bytes> {
        let length = self.remaining()?;
        if length > received.len() as u64 {
            return None;
        }
        *self = Self::Length(0);
        Some(received.split_to(length as usize).freeze())
    }
}

fn chunk_size(received: &mut BytesMut) -> Result<Option<u64>, ProtocolError> {
    let Some(end) = received.iter().take(MAX_CHUNK_LINE).position(|byte| *byte == b'\n') else {
        return if received.len() < MAX_CHUNK_LINE { Ok(None) } else { Err(ProtocolError::Chunk) };
    };
    // httparse would read a line with no digits as the last chunk.
    match httparse::parse_chunk_size(&received[..=end]) {
        Ok(httparse::Status::Complete((length, size))) if received[0].is_ascii_hexdigit() => {
            received.advance(length);
            Ok(Some(size))
        }
        _ => Err(ProtocolError::Chunk),
    }
}

fn trailers(received: &mut BytesMut) -> Result<Option<HeaderMap>, ProtocolError> {
    if received.starts_with(b"\r\n") {
        received.advance(2);
        return Ok(Some(HeaderMap::new()));
    }
    match received.windows(4).take(MAX_HEAD_BYTES).position(|bytes| bytes == b"\r\n\r\n") {
        Some(end) => parse_trailers(&received.split_to(end + 4)).map(Some),
        None if received.len() < MAX_HEAD_BYTES => Ok(None),
        None => Err(ProtocolError::HeadTooLarge),
    }
}

fn parse_trailers(block: &[u8]) -> Result<HeaderMap, ProtocolError> {
    let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let httparse::Status::Complete((parsed_length, fields)) = httparse::parse_headers(block, &mut slots)? else {
        return Err(ProtocolError::Chunk);
    };
    // httparse takes a bare line feed as the end of a line; chunked framing does not.
    let has_bare_line_feed = block.windows(2).any(|pair| pair[1] == b'\n' && pair[0] != b'\r');
    if parsed_length != block.len() || has_bare_line_feed {
        return Err(ProtocolError::Chunk);
    }
    let mut trailers = HeaderMap::new();
    for field in fields {
        let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| ProtocolError::Chunk)?;
        if !is_hop_by_hop(&name) {
            trailers.append(name, HeaderValue::from_bytes(field.value).map_err(|_| ProtocolError::Chunk)?);
        }
    }
    Ok(trailers)
}
