//! The stages that a request passes, each once and in this order: read, route, gates, own answers, deliver, respond.

mod buffering;
mod deliver;
mod forwarded_head;
mod gates;
mod handshake;
mod location;
mod own_answers;
mod read;
mod respond;
mod route;
mod sequence;

pub(super) use respond::refuse_unreadable;
pub(super) use sequence::handle;
