//! Servers that speak no HTTP. Each is still loading while the file `loading`, or `loading-INSTANCE`, exists.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::Path;

use crate::{note, wait_for};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Manner {
    /// An echo of what comes, and `bye` once the client has closed its side.
    Echo,
    /// The version's name, and then an echo.
    Greet,
    /// One line is noted, and the connection closed with no answer.
    Sink,
    /// The app's side is closed at once, and then one line is noted.
    CloseFirst,
    /// One line is noted, and answered once the file `answer` exists.
    Slow,
    Postgres,
    /// The password is `secret`.
    Redis,
}

pub fn serve(mut stream: TcpStream, manner: Manner) -> io::Result<()> {
    let own_file = format!("loading-{}", std::env::var("GAE_INSTANCE").unwrap());
    let is_loading = Path::new("loading").exists() || Path::new(&own_file).exists();
    if is_loading {
        note("too early");
    }
    match manner {
        Manner::Postgres => postgres(stream, is_loading),
        Manner::Redis => redis(stream, is_loading),
        _ if is_loading => Ok(()),
        Manner::Echo => echo(stream),
        Manner::Greet => {
            writeln!(stream, "{}", std::env::var("GAE_VERSION").unwrap())?;
            echo(stream)
        }
        Manner::Sink => note_line(&stream),
        Manner::CloseFirst => {
            stream.write_all(b"done\n")?;
            stream.shutdown(Shutdown::Write)?;
            note_line(&stream)
        }
        Manner::Slow => {
            note_line(&stream)?;
            wait_for(Path::new("answer"));
            stream.write_all(b"answer\n")?;
            echo(stream)
        }
    }
}

fn echo(mut stream: TcpStream) -> io::Result<()> {
    io::copy(&mut &stream, &mut &stream)?;
    stream.write_all(b"bye")
}

fn note_line(stream: &TcpStream) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    note(&format!("got {}", line.trim_end()));
    Ok(())
}

/// The server refuses TLS with `N`, and answers a startup packet with the first message of a login or with its error.
fn postgres(mut stream: TcpStream, is_loading: bool) -> io::Result<()> {
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut rest = vec![0; u32::from_be_bytes(length) as usize - 4];
        stream.read_exact(&mut rest)?;
        if rest.len() > 4 {
            break;
        }
        stream.write_all(b"N")?;
    }
    stream.write_all(if is_loading { b"E\0\0\0\x13SFATAL\0C57P03\0\0" } else { b"R\0\0\0\x08\0\0\0\0" })
}

fn redis(stream: TcpStream, is_loading: bool) -> io::Result<()> {
    let mut has_logged_in = false;
    for line in BufReader::new(&stream).lines() {
        let answer = match line?.as_str() {
            "secret" => {
                has_logged_in = true;
                "+OK"
            }
            "PING" | "INCR" if !has_logged_in => "-NOAUTH Authentication required.",
            "PING" | "INCR" if is_loading => "-LOADING",
            "PING" => "+PONG",
            "INCR" => {
                note("incremented");
                ":1"
            }
            _ => continue,
        };
        (&stream).write_all(format!("{answer}\r\n").as_bytes())?;
    }
    Ok(())
}
