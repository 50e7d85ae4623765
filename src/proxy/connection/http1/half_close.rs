//! A client that closes its side right after its request, as `nc` does, may still be waiting for the answer.
//!
//! We see the same when a client has gone. Only a write tells the two apart, since a socket that has gone answers with a reset.

use std::rc::Rc;
use std::time::Duration;

use crate::proxy::client::Peer;

/// A client that closes its side later than this after its request has given up.
pub(super) const AT_ONCE: Duration = Duration::from_millis(250);

/// Returns if the client turns out to have gone. `writes` is how many its connection had made when it closed its side.
pub(super) async fn has_gone(peer: Rc<Peer>, writes: u64) {
    let untested = async {
        tokio::time::sleep(AT_ONCE).await;
        if peer.activity.writes() != writes || peer.activity.blocked_write().is_some() {
            std::future::pending().await
        }
    };
    tokio::select! {
        () = peer.resets() => {}
        () = untested => {}
    }
}
