//! HTTP/1.1 to an app.
//!
//! This is the one piece of protocol that we write ourselves. hyper's client costs a task and two
//! channels for each request, and its connections cannot move between workers.

mod address;
mod connection;
mod exchange;
mod idle;
mod timer;
mod upload;

pub use address::Address;
pub use connection::Connection;
pub use exchange::{Delivery, Exchange, ExchangeError};
pub use idle::IdleConnections;
pub use timer::LazyTimer;
pub use upload::RequestBody;
