//! What 200 clients that read slowly do to the other clients of their app, and to the proxy's memory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;

use crate::common::{IDLEWAKE, Idlewake, figure, median, output};
use crate::helper;

const READERS: usize = 200;
const ROUNDS: usize = 5;
/// Each reader takes this much ten times a second.
const SIP_BYTES: usize = 5000;

pub fn beside_others() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let project =
        format!("services:\n  default: {{entrypoint: {}, max_concurrent_requests: 10}}", helper::app_command()?);
    let proxy = Idlewake::serve(IDLEWAKE, folder.path(), &project)?;
    p99_ms(&proxy)?;
    let status = format!("/proc/{}/status", proxy.program.pid().as_raw_pid());
    let before = figure(&status, "VmRSS")?;
    let mut alone = Vec::new();
    let mut beside = Vec::new();
    for _ in 0..ROUNDS {
        alone.push(p99_ms(&proxy)?);
        beside.push(p99_beside_readers(&proxy)?);
    }
    println!(
        "\np99 without {READERS} slow readers {:.3} ms, and with them {:.3} ms; peak memory rose by {:.1} MB",
        median(alone),
        median(beside),
        (figure(&status, "VmHWM")? - before) / 1024.0
    );
    Ok(())
}

/// The others are measured once every reader's response has begun, and has been read from the app.
fn p99_beside_readers(proxy: &Idlewake) -> Result<f64> {
    let mut readers = Vec::new();
    for _ in 0..READERS {
        let mut stream = TcpStream::connect(proxy.address)?;
        stream.write_all(b"GET /large HTTP/1.1\r\nhost: localhost\r\n\r\n")?;
        readers.push(stream);
    }
    sip(&readers)?;
    crate::common::wait_until("the app is free", || {
        (proxy.status().ok()?.versions[0].instances[0].in_flight == 0).then_some(())
    })?;
    let is_done = AtomicBool::new(false);
    let p99 = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) && sip(&readers).is_ok() {
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        let p99 = p99_ms(proxy);
        is_done.store(true, Relaxed);
        p99
    });
    drop(readers);
    // The next round must not meet the proxy as it gives the disk back.
    std::thread::sleep(Duration::from_secs(1));
    p99
}

fn sip(readers: &[TcpStream]) -> Result<()> {
    for mut reader in readers {
        reader.read_exact(&mut [0; SIP_BYTES])?;
    }
    Ok(())
}

fn p99_ms(proxy: &Idlewake) -> Result<f64> {
    let url = format!("http://{}/work/0", proxy.address);
    let run = output(Command::new(IDLEWAKE).args(["load", &url, "--rate", "1000", "-d", "3s", "--json"]))?;
    Ok(serde_json::from_value(serde_json::from_str::<serde_json::Value>(&run)?["latency_ms"]["p99"].take())?)
}
