//! A static file that is ready to be sent, with the headers that describe it.

use std::fs::{File, Metadata};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use bytes::Bytes;
use http::HeaderValue;
use httpdate::HttpDate;

/// A file up to this size is read at once. A larger one is cheaper to have the kernel send.
const SMALL_BYTES: u64 = 16 * 1024;

pub(in crate::proxy) struct Opened {
    pub(super) content: Content,
    pub length: u64,
    pub(super) tag: HeaderValue,
    pub(super) modified: HttpDate,
    pub(super) modified_text: HeaderValue,
    pub mime_type: HeaderValue,
}

pub(super) enum Content {
    Read(Bytes),
    Open(Rc<File>),
}

impl Opened {
    /// Returns `None` if the file cannot be read.
    pub(super) fn new(file: File, metadata: &Metadata, path: &Path) -> Option<Self> {
        let length = metadata.len();
        let since_1970 = metadata.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        // No date may lie in the future (RFC 9110, 8.8.2.1).
        let modified = HttpDate::from((SystemTime::UNIX_EPOCH + since_1970).min(SystemTime::now()));
        let content = if length > SMALL_BYTES {
            Content::Open(file.into())
        } else {
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, 0).ok()?;
            Content::Read(bytes.into())
        };
        let mime_type = mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream");
        Some(Self {
            content,
            length,
            tag: format!("\"{:x}-{length:x}\"", since_1970.as_nanos() as u64).try_into().ok()?,
            modified,
            modified_text: modified.to_string().try_into().ok()?,
            mime_type: HeaderValue::from_static(mime_type),
        })
    }
}
