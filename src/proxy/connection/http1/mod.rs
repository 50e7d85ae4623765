//! HTTP/1.1 from a client, on our own codec.
//!
//! hyper's server costs a small request a tenth more, and keeps the socket to itself, so that nothing can be spliced to it.

mod feed;
mod half_close;
mod reply;
mod serve;
mod wire;

pub(super) use serve::serve;
