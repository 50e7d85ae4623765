//! The apps that are started.

use std::path::PathBuf;

use crate::common::IDLEWAKE;

pub struct App {
    pub name: &'static str,
    pub folder: PathBuf,
    /// Plain words, with `$PORT`.
    pub entrypoint: String,
    pub rounds: usize,
    /// Whether it can use systemd's `LISTEN_FDS`.
    pub takes_listener: bool,
    /// Passenger's name for its kind, and the file that it starts from.
    pub passenger: Option<(&'static str, &'static str)>,
}

impl App {
    pub fn all() -> [Self; 3] {
        let example = |name| PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("config/examples").join(name);
        [
            Self {
                name: "native",
                folder: example(""),
                entrypoint: format!("{IDLEWAKE} sample-app"),
                rounds: 300,
                takes_listener: false,
                passenger: None,
            },
            Self {
                name: "node",
                folder: example("node"),
                entrypoint: "node server.js".into(),
                rounds: 200,
                takes_listener: false,
                passenger: Some(("node", "server.js")),
            },
            Self {
                name: "flask",
                folder: example("flask"),
                entrypoint: "gunicorn -b 127.0.0.1:$PORT main:app".into(),
                rounds: 100,
                takes_listener: true,
                passenger: Some(("wsgi", "passenger_wsgi.py")),
            },
        ]
    }

    pub fn words(&self, port: u16) -> Vec<String> {
        self.entrypoint.replace("$PORT", &port.to_string()).split(' ').map(String::from).collect()
    }
}
