//! Getting a request to an instance. Nothing else takes a slot, connects, sends and tries again.

mod error;
mod http;
mod loading;
mod own_connection;
mod own_request;
mod request;
mod slot;
mod tcp;

pub use error::DeliveryError;
pub use http::send;
pub use own_connection::connect_for_trial;
pub use own_request::{OwnRequest, Reroute};
pub use request::{Answer, Connected, Deliverable, Destination, Queueable, Terms};
pub use slot::Delivery;
pub use tcp::connect;
