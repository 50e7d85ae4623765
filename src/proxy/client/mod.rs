//! What is kept for one client's connection, whichever version of HTTP it speaks.

mod activity;
mod interims;
mod logins;
mod peer;
mod socket;
mod worker;

pub(super) use activity::{Activity, ActivityGuard, CLOSING_GRACE};
pub(super) use interims::Interims;
pub(super) use logins::logs_in_the_connection;
pub(super) use peer::{Peer, STREAM_WINDOW, resets};
pub(super) use socket::WatchedSocket;
pub(super) use worker::Worker;
