//! Listeners, and HTTP from clients.
//!
//! A request goes one way: [`listener`], [`connection`], [`handler`] (routing), [`forward`] (a slot
//! and the app), and back through [`body`]. All of it runs on one worker thread.

mod activity;
mod body;
mod connection;
mod error;
mod forward;
mod handler;
mod headers;
mod listener;
mod site;
mod worker;

pub use listener::{ListenAddress, Listeners};
pub use site::Site;
pub use worker::Workers;
