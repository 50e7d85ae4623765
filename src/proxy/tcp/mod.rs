//! Clients of a service with `protocol: tcp`. Each connection waits for an instance, and then its bytes are passed on.

mod flow;
mod serve;
mod session;

pub(super) use serve::serve;
