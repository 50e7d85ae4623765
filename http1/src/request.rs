//! Requests to bytes.

use std::io::Write;

use http::Method;

use crate::syntax::write_field;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyLength {
    Absent,
    Known(u64),
    Unknown,
}

/// Writes a head. It writes the framing headers itself, so they always agree with the body.
pub struct RequestHead<'a> {
    buffer: &'a mut Vec<u8>,
}

impl<'a> RequestHead<'a> {
    pub fn begin(buffer: &'a mut Vec<u8>, method: &Method, target: &str) -> Self {
        buffer.clear();
        buffer.extend_from_slice(method.as_str().as_bytes());
        buffer.push(b' ');
        // An absolute URL may have a query and no path.
        if target.starts_with('?') {
            buffer.push(b'/');
        }
        buffer.extend_from_slice(target.as_bytes());
        buffer.extend_from_slice(b" HTTP/1.1\r\n");
        Self { buffer }
    }

    #[inline(always)]
    pub fn header(&mut self, name: &str, value: &[u8]) {
        self.joined_header(name, &[value]);
    }

    #[inline(always)]
    pub fn joined_header(&mut self, name: &str, parts: &[&[u8]]) {
        write_field(self.buffer, name, parts);
    }

    pub fn finish(mut self, length: BodyLength) {
        match length {
            BodyLength::Absent => {}
            BodyLength::Known(length) => self.header("content-length", itoa::Buffer::new().format(length).as_bytes()),
            BodyLength::Unknown => self.header("transfer-encoding", b"chunked"),
        }
        self.buffer.extend_from_slice(b"\r\n");
    }
}

/// Writes what goes before `length` bytes of a chunked body, and returns what goes after them.
pub fn frame_chunk(prefix: &mut Vec<u8>, length: usize, is_last: bool) -> &'static [u8] {
    if length == 0 {
        return if is_last { b"0\r\n\r\n" } else { b"" };
    }
    let _ = write!(prefix, "{length:x}\r\n");
    if is_last { b"\r\n0\r\n\r\n" } else { b"\r\n" }
}
