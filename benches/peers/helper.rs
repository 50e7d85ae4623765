//! An app and a client that no tool offers. The benchmark runs itself to get them on another core.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::common::{on_cores, output};
use crate::contenders::LOAD_CORE;
use crate::tcp_helper;

pub const TRANSFER_BYTES: u64 = 5 << 30;
/// This is more than the sockets on the way can hold.
const LARGE_BYTES: usize = 8 << 20;
/// A WebSocket text frame of 32 bytes, masked with zeros.
const FRAME: &[u8; 38] = b"\x81\xa0\0\0\0\0a message of thirty-two bytes...";

pub fn run_if_asked() -> Option<Result<()>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["helper-app"] => Some(app()),
        ["helper-echo", address, connections, seconds] => Some(echo(address, connections, seconds)),
        ["helper-tcp-app"] => Some(tcp_helper::app()),
        ["helper-tcp-client", traffic, address, connections] => Some(tcp_helper::client(traffic, address, connections)),
        _ => None,
    }
}

pub fn app_command() -> Result<String> {
    Ok(format!("{} helper-app", std::env::current_exe()?.display()))
}

pub fn echo_for(address: SocketAddr, connections: usize, seconds: u32) -> Result<String> {
    let own = std::env::current_exe()?.display().to_string();
    output(on_cores(LOAD_CORE, &own).args([
        "helper-echo",
        &address.to_string(),
        &connections.to_string(),
        &seconds.to_string(),
    ]))
}

pub fn read_head(reader: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head)? > 0 {}
    Ok(head)
}

/// Reads more slowly than the writer writes, so that every buffer on the way stays full.
pub fn read_slowly(reader: impl Read) -> io::Result<u64> {
    let mut reader = reader.take(TRANSFER_BYTES);
    let mut total = 0;
    while let count @ 1.. = io::copy(&mut reader.by_ref().take(1 << 20), &mut io::sink())? {
        total += count;
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(total)
}

pub fn write_transfer(mut writer: &TcpStream) -> io::Result<()> {
    let block = vec![0; 1 << 20];
    (0..TRANSFER_BYTES >> 20).try_for_each(|_| writer.write_all(&block))
}

fn app() -> Result<()> {
    let serve = |mut stream: &TcpStream| -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::with_capacity(1 << 16, stream);
        let mut head = read_head(&mut reader)?;
        while let Some(millis) = head.strip_prefix("GET /work/").and_then(|rest| rest.split(' ').next()?.parse().ok()) {
            static ONE_AT_A_TIME: parking_lot::FairMutex<()> = parking_lot::FairMutex::new(());
            let turn = ONE_AT_A_TIME.lock();
            std::thread::sleep(Duration::from_millis(millis));
            drop(turn);
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")?;
            head = read_head(&mut reader)?;
        }
        match head.split(' ').nth(1) {
            None => Ok(()),
            Some("/download") => {
                write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {TRANSFER_BYTES}\r\n\r\n")
                    .and_then(|()| write_transfer(stream))
            }
            Some("/large") => {
                write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {LARGE_BYTES}\r\n\r\n")?;
                stream.write_all(&vec![0; LARGE_BYTES])
            }
            Some("/") if head.contains("idlewake-probe") => {
                stream.write_all(b"HTTP/1.1 204 OK\r\nconnection: close\r\n\r\n")
            }
            Some("/upload") => {
                read_slowly(reader).and_then(|_| stream.write_all(b"HTTP/1.1 204 OK\r\nconnection: close\r\n\r\n"))
            }
            _ => {
                stream.write_all(b"HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: websocket\r\nsec-websocket-accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n")?;
                let mut frame = *FRAME;
                loop {
                    reader.read_exact(&mut frame)?;
                    stream.write_all(&frame)?;
                }
            }
        }
    };
    for stream in TcpListener::bind(("127.0.0.1", std::env::var("PORT")?.parse()?))?.incoming().flatten() {
        std::thread::spawn(move || serve(&stream));
    }
    Ok(())
}

fn echo(address: &str, connections: &str, seconds: &str) -> Result<()> {
    let address: SocketAddr = address.parse()?;
    let connections: usize = connections.parse()?;
    let end = Instant::now() + Duration::from_secs(seconds.parse()?);
    let talk = move || async move {
        let mut stream = TcpStream::connect(address)?;
        let key = "sec-websocket-version: 13\r\nsec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==";
        stream.write_all(
            format!(
                "GET / HTTP/1.1\r\nhost: app.localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n{key}\r\n\r\n"
            )
            .as_bytes(),
        )?;
        ensure!(read_head(&mut BufReader::new(&stream))?.contains(" 101 "), "no upgrade");
        stream.set_nonblocking(true)?;
        let mut stream = tokio::net::TcpStream::from_std(stream)?;
        let mut frame = [0; 256];
        let mut count = 0u64;
        while Instant::now() < end {
            stream.write_all(FRAME).await?;
            ensure!(stream.read(&mut frame).await? == FRAME.len(), "a frame came back in pieces");
            count += 1;
        }
        Ok(count)
    };
    let all = async { (0..connections).map(|_| talk()).collect::<tokio::task::JoinSet<_>>().join_all().await };
    let counts = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(all);
    println!("{} echoes", counts.into_iter().sum::<Result<u64>>()?);
    Ok(())
}
