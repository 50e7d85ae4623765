//! An app that misbehaves on request. Flags set how it lives and dies; a request's query sets how it answers.
//!
//! It appends what happens to the file `journal` in its folder, for tests to read.
#![allow(clippy::unwrap_used)]

mod h2c;
mod http;
mod tcp;

use std::fs::OpenOptions;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::thread::{sleep, spawn};
use std::time::Duration;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
struct Flags {
    #[arg(long, env = "PORT")]
    port: u16,
    #[arg(long, env = "NOMAD_IP_http", default_value = "127.0.0.1")]
    bind: String,
    /// Where its journal and its gates are, if not where it starts.
    #[arg(long, env = "TEST_FOLDER")]
    folder: Option<PathBuf>,
    /// Milliseconds before it listens.
    #[arg(long, default_value_t = 0)]
    boot: u64,
    /// Milliseconds that its first request takes.
    #[arg(long, default_value_t = 0)]
    load: u64,
    /// The app does not listen until this file exists.
    #[arg(long)]
    boot_gate: Option<PathBuf>,
    /// The app exits with status 3 unless this file exists.
    #[arg(long)]
    needs: Option<PathBuf>,
    /// Milliseconds for which it refuses connections, after it first looked ready.
    #[arg(long)]
    flap: Option<u64>,
    /// The app listens on this port too, first, and never answers there.
    #[arg(long)]
    decoy: Option<u16>,
    /// Its keeper cannot see into it, unless that is root.
    #[arg(long)]
    non_dumpable: bool,
    /// What it answers, unless the query says otherwise.
    #[arg(long, default_value_t = 200)]
    status: u64,
    #[arg(long)]
    h2c: bool,
    /// It speaks no HTTP, and does this with each connection.
    #[arg(long)]
    tcp: Option<tcp::Manner>,
    /// Head and body in one write. An end that came between the two would cut the response, and nothing can repeat that.
    #[arg(long)]
    one_write: bool,
    /// The app listens, and answers nothing until this file exists.
    #[arg(long)]
    load_gate: Option<PathBuf>,
    /// The app answers 503 until this file exists.
    #[arg(long)]
    loading_until: Option<PathBuf>,
    /// The app closes the connection in place of that 503.
    #[arg(long)]
    by_closing: bool,
    /// One connection at a time.
    #[arg(long)]
    single_threaded: bool,
    /// Milliseconds after which it closes an idle connection.
    #[arg(long)]
    keep_alive: Option<u64>,
    /// Milliseconds from SIGTERM to its exit.
    #[arg(long, default_value_t = 0)]
    exit_delay: u64,
    /// Prints 10 MB with no line break before it listens.
    #[arg(long)]
    noisy: bool,
    #[arg(long)]
    exit_at_end_of_input: bool,
    /// The query that it assumes on a lifecycle request.
    #[arg(long, default_value = "")]
    on_start: String,
    #[arg(long, default_value = "")]
    on_stop: String,
}

static FLAGS: LazyLock<Flags> = LazyLock::new(Flags::parse);

static INHERITED: LazyLock<Option<OwnedFd>> = LazyLock::new(|| {
    let is_ours = std::env::var("LISTEN_PID").is_ok_and(|pid| pid == std::process::id().to_string());
    is_ours.then(|| idlewake::sys::sockets::duplicate(3).unwrap())
});

fn listen() -> socket2::Socket {
    match (&*INHERITED, std::env::var("SOCKET")) {
        (Some(socket), _) => socket.try_clone().unwrap().into(),
        (_, Ok(path)) => UnixListener::bind(path).unwrap().into(),
        _ => TcpListener::bind((FLAGS.bind.as_str(), FLAGS.port)).unwrap().into(),
    }
}

fn note(event: &str) {
    let mut journal = OpenOptions::new().create(true).append(true).open("journal").unwrap();
    journal.write_all(format!("{} {event}\n", std::process::id()).as_bytes()).unwrap();
}

fn pause(millis: u64) {
    sleep(Duration::from_millis(millis));
}

fn wait_for(file: &Path) {
    while !file.exists() {
        pause(2);
    }
}

fn main() {
    // The inherited listener is claimed before anything else can take descriptor 3.
    LazyLock::force(&INHERITED);
    if let Some(folder) = &FLAGS.folder {
        std::env::set_current_dir(folder).unwrap();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut terminated = runtime.block_on(async { signal(SignalKind::terminate()) }).unwrap();
    note(&format!("port {}", FLAGS.port));
    note("booting");
    if FLAGS.non_dumpable {
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).unwrap();
    }
    spawn(move || {
        runtime.block_on(terminated.recv());
        note("terminated");
        pause(FLAGS.exit_delay);
        note("exiting");
        std::process::exit(0);
    });
    if FLAGS.needs.as_ref().is_some_and(|file| !file.exists()) {
        eprintln!("fatal: the secret sauce is missing");
        std::process::exit(3);
    }
    if FLAGS.exit_at_end_of_input {
        spawn(|| std::process::exit(std::io::stdin().read(&mut [0]).map_or(1, |_| 0)));
    }
    if FLAGS.noisy {
        let noise = b"noise \xff\xfe".repeat(10 << 17);
        std::io::stdout().write_all(&noise).unwrap();
        std::io::stderr().write_all(&noise).unwrap();
    }
    pause(FLAGS.boot);
    FLAGS.boot_gate.as_deref().map(wait_for);

    let decoy = FLAGS.decoy.map(|port| TcpListener::bind(("127.0.0.1", port)).unwrap());
    if let Some(decoy) = &decoy {
        note(&format!("decoy {}", decoy.local_addr().unwrap().port()));
    }
    if let Some(millis) = FLAGS.flap {
        http::look_ready(listen().into());
        pause(millis);
    }
    let listener = listen();
    println!("listening");
    for (serial, stream) in
        std::iter::repeat_with(|| listener.accept()).flatten().map(|(stream, _)| stream.into()).enumerate()
    {
        if let Some(manner) = FLAGS.tcp {
            spawn(move || tcp::serve(stream, manner));
        } else if FLAGS.h2c {
            spawn(move || h2c::serve(stream));
        } else if FLAGS.single_threaded {
            http::serve(stream, serial);
        } else {
            spawn(move || http::serve(stream, serial));
        }
    }
}
