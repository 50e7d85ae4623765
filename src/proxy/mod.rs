//! Listeners, and HTTP from clients.
//!
//! A request goes one way, on one worker thread: `listener`, `connection`, `handler`, `destination` (routing),
//! `handlers` (a service's own), `gates`, `forward` (a slot and the app), and back as a `response`.

mod access;
mod buffering;
mod connection;
mod cookies;
mod destination;
mod forward;
mod gates;
mod handler;
mod handlers;
mod headers;
mod listener;
mod login;
mod origin;
mod response;
mod site;
mod statics;
mod tunnel;
mod worker;

pub use listener::{ListenAddress, Listeners, is_public, listen, reachable};
pub use response::REFUSAL_REASONS;
pub use site::{Site, Surroundings};
pub use worker::Workers;
