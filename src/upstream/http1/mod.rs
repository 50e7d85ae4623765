//! HTTP/1.1 to an app, on our own codec.
//!
//! hyper's client costs a task and two channels for each request, and its connections cannot move
//! between workers.

mod connection;
mod exchange;
mod upload;

pub(super) use connection::Connection;
pub(super) use exchange::Exchange;
