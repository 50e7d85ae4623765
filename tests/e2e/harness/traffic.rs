//! Requests without pause, for as long as something else goes on.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;

use super::{Client, Reply, pace};

pub struct SteadyLoad {
    is_done: Arc<AtomicBool>,
    clients: Vec<JoinHandle<Vec<Reply>>>,
}

impl SteadyLoad {
    /// POSTs, which are never sent twice. Every other client opens a connection for each.
    pub fn start(address: SocketAddr, target: &'static str) -> Self {
        let is_done = Arc::new(AtomicBool::new(false));
        let client = |reconnects: bool| {
            let is_done = is_done.clone();
            std::thread::spawn(move || {
                let mut client = Client::connect(address);
                let mut replies = Vec::new();
                while replies.is_empty() || !is_done.load(SeqCst) {
                    let reply = client.post(target, b"x");
                    pace(2);
                    if reconnects || reply.header("connection") == Some("close") {
                        client = Client::connect(address);
                    }
                    replies.push(reply);
                }
                replies
            })
        };
        Self { clients: [true, false, true, false].map(client).into(), is_done }
    }

    /// Each of which must have succeeded.
    #[track_caller]
    pub fn replies(mut self) -> Vec<Reply> {
        self.is_done.store(true, SeqCst);
        self.clients.drain(..).flat_map(|client| client.join().unwrap()).map(Reply::ok).collect()
    }
}

impl Drop for SteadyLoad {
    fn drop(&mut self) {
        self.is_done.store(true, SeqCst);
    }
}
