//! An HTTP/1.1 client that sends exactly the bytes it is given.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use std::sync::Arc;

use super::PATIENCE;

pub struct Session {
    pub leaf: Vec<u8>,
    pub resumed: bool,
}

trait Stream: Read + Write + Send + Sync {}
impl<T: Read + Write + Send + Sync> Stream for T {}

pub struct Client {
    stream: BufReader<Box<dyn Stream>>,
    /// The socket under `stream`, which may speak TLS.
    socket: TcpStream,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 200, "{}", self.text());
        self
    }

    /// The process that answered with 200.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        assert_eq!(self.status, 200, "{}", self.text());
        self.header("x-pid").unwrap().parse().unwrap()
    }

    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.header("idlewake-reason").unwrap_or("none"))
    }
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { stream: BufReader::new(Box::new(stream.try_clone().unwrap())), socket: stream }
    }

    /// Also returns the session as it stood after the handshake.
    pub fn secure(address: SocketAddr, name: &str, config: &Arc<rustls::ClientConfig>) -> io::Result<(Self, Session)> {
        let mut socket = Self::connect(address).socket;
        let mut tls = rustls::ClientConnection::new(config.clone(), name.to_owned().try_into().unwrap()).unwrap();
        while tls.is_handshaking() {
            tls.complete_io(&mut socket)?;
        }
        let session = Session {
            leaf: tls.peer_certificates().unwrap()[0].to_vec(),
            resumed: tls.handshake_kind() == Some(rustls::HandshakeKind::Resumed),
        };
        let stream = Box::new(rustls::StreamOwned::new(tls, socket.try_clone()?));
        Ok((Self { stream: BufReader::new(stream), socket }, session))
    }

    /// Sends a WebSocket handshake as Firefox does, and reads up to the end of the app's first bytes.
    pub fn open_websocket(&mut self) -> Reply {
        let headers = [
            "Connection: keep-alive, Upgrade",
            "Upgrade: websocket",
            "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==",
            "Sec-WebSocket-Protocol: chat",
        ];
        let reply = self.send("GET /", &headers).head();
        if reply.status == 101 {
            assert_eq!(self.bytes(5).unwrap(), b"hello");
        }
        reply
    }

    pub fn echoes(&mut self) -> bool {
        self.write("ping").bytes(4).is_ok_and(|bytes| bytes == b"ping")
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.stream.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// `line` is the method and target. The host is `localhost` unless `headers` has one.
    pub fn send(&mut self, line: &str, headers: &[&str]) -> &mut Self {
        let has_host = headers.iter().any(|header| header.starts_with("Host:"));
        let host = if has_host { "" } else { "Host: localhost\r\n" };
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        self.write(format!("{line} HTTP/1.1\r\n{host}{headers}\r\n"))
    }

    pub fn get(&mut self, target: &str) -> Reply {
        self.send(&format!("GET {target}"), &[]).reply()
    }

    pub fn post(&mut self, target: &str, body: &[u8]) -> Reply {
        self.send(&format!("POST {target}"), &[&format!("Content-Length: {}", body.len())]).write(body).reply()
    }

    pub fn head(&mut self) -> Reply {
        let line = self.line().unwrap();
        let status = line.split(' ').nth(1).unwrap().parse().unwrap();
        let lines = std::iter::repeat_with(|| self.line().unwrap()).take_while(|line| !line.is_empty());
        let field = |line: String| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).unwrap()
        };
        Reply { status, headers: lines.map(field).collect(), body: Vec::new() }
    }

    pub fn reply(&mut self) -> Reply {
        let mut reply = self.head();
        while matches!(reply.status, 102 | 103) {
            reply = self.head();
        }
        self.read_body(&mut reply).unwrap();
        reply
    }

    pub fn read_body(&mut self, reply: &mut Reply) -> io::Result<()> {
        if matches!(reply.status, 204 | 304) {
            return Ok(());
        }
        if let Some(length) = reply.header("content-length") {
            reply.body = self.bytes(length.parse().unwrap())?;
        } else if reply.header("transfer-encoding").is_some() {
            while let Some(chunk) = self.chunk()? {
                reply.body.extend(chunk);
            }
        } else {
            self.stream.read_to_end(&mut reply.body)?;
        }
        Ok(())
    }

    pub fn bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes).map(|()| bytes)
    }

    /// The next chunk, or `None` at the clean end of the body.
    pub fn chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let size = usize::from_str_radix(&self.line()?, 16).unwrap();
        let data = self.bytes(size)?;
        self.line()?;
        Ok((size > 0).then_some(data))
    }

    /// Waits for the other end to close.
    pub fn is_closed(&mut self) -> bool {
        match self.stream.read(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => matches!(error.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::UnexpectedEof),
        }
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        Ok(line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?.to_owned())
    }
}
