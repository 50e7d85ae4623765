//! Getting a request to an instance. This is the only loop that takes a slot, connects, sends and tries again.

mod error;
mod loading;
mod own_connection;
mod own_request;
mod request;
mod run;

pub use error::DeliveryError;
pub use own_connection::connect_for_trial;
pub use own_request::{OwnRequest, Reroute};
pub use request::{Answer, Connected, Deliverable, Destination, Queueable, Terms};
pub use run::Delivery;
