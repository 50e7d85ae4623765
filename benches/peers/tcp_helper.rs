//! The app and the client of the TCP parts. A client's first byte says what it wants.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::Result;

const ROUND: Duration = Duration::from_secs(1);
const MESSAGE_BYTES: usize = 32;
const BLOCK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::IntoStaticStr, strum::FromRepr)]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum TcpTraffic {
    Echo,
    Download,
    Upload,
}

pub fn app() -> Result<()> {
    for stream in TcpListener::bind(("127.0.0.1", std::env::var("PORT")?.parse()?))?.incoming().flatten() {
        std::thread::spawn(move || serve(stream));
    }
    Ok(())
}

fn serve(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut wish = [0];
    stream.read_exact(&mut wish)?;
    match TcpTraffic::from_repr(wish[0]).ok_or(io::ErrorKind::InvalidData)? {
        TcpTraffic::Echo => loop {
            let mut message = [0; MESSAGE_BYTES];
            stream.read_exact(&mut message)?;
            stream.write_all(&message)?;
        },
        TcpTraffic::Download => write_for_a_round(&stream)?,
        TcpTraffic::Upload => read_to_end(&stream)?,
    };
    Ok(())
}

/// Prints how many round trips or gigabytes one round had.
pub fn client(traffic: &str, address: &str, connections: &str) -> Result<()> {
    let traffic: TcpTraffic = traffic.parse()?;
    let mut threads = Vec::new();
    for _ in 0..connections.parse()? {
        let stream = TcpStream::connect(address)?;
        threads.push(std::thread::spawn(move || talk(stream, traffic)));
    }
    let mut total = 0.0;
    for thread in threads {
        total += thread.join().map_err(|_| anyhow::anyhow!("a client has panicked"))??;
    }
    println!("{total}");
    Ok(())
}

fn talk(mut stream: TcpStream, traffic: TcpTraffic) -> io::Result<f64> {
    stream.set_nodelay(true)?;
    stream.write_all(&[traffic as u8])?;
    match traffic {
        TcpTraffic::Echo => {
            let began = Instant::now();
            let mut message = [0; MESSAGE_BYTES];
            let mut count = 0.0;
            while began.elapsed() < ROUND {
                stream.write_all(&message)?;
                stream.read_exact(&mut message)?;
                count += 1.0;
            }
            Ok(count)
        }
        TcpTraffic::Download => read_to_end(&stream),
        TcpTraffic::Upload => {
            let gigabytes = write_for_a_round(&stream)?;
            // The app closes once it has read everything.
            read_to_end(&stream)?;
            Ok(gigabytes)
        }
    }
}

/// Returns the gigabytes written.
fn write_for_a_round(mut stream: &TcpStream) -> io::Result<f64> {
    let began = Instant::now();
    let block = vec![0; BLOCK_BYTES];
    let mut bytes = 0;
    while began.elapsed() < ROUND {
        stream.write_all(&block)?;
        bytes += block.len();
    }
    stream.shutdown(Shutdown::Write)?;
    Ok(bytes as f64 / 1e9)
}

/// Returns the gigabytes read.
fn read_to_end(mut stream: &TcpStream) -> io::Result<f64> {
    let mut block = vec![0; BLOCK_BYTES];
    let mut bytes = 0;
    while let count @ 1.. = stream.read(&mut block)? {
        bytes += count;
    }
    Ok(bytes as f64 / 1e9)
}
