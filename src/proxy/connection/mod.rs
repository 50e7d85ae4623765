//! One client's connection, from its first byte to its last, in the version of HTTP that it speaks.

mod date;
mod http1;
mod http2;
mod serve;
mod stream;

pub(super) use serve::serve;
