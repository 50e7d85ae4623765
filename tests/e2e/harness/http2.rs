//! An HTTP/2 client for blocking tests, with each frame under the test's control.

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{PATIENCE, Proxy, trusting};

pub struct Http2 {
    sender: SendRequest<Bytes>,
    closed: std::thread::JoinHandle<()>,
}

impl Http2 {
    /// Over TLS if the proxy has it, and otherwise by prior knowledge.
    pub fn connect(proxy: &Proxy) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (sender, driver) = runtime.block_on(async {
            let tls = proxy.status().tls_listeners.first().copied();
            let socket = tokio::net::TcpStream::connect(tls.unwrap_or(proxy.address)).await.unwrap();
            socket.set_nodelay(true).unwrap();
            if tls.is_none() {
                return handshake(socket).await;
            }
            let connector = tokio_rustls::TlsConnector::from(trusting(&proxy.local_ca(), "h2"));
            handshake(connector.connect("localhost".try_into().unwrap(), socket).await.unwrap()).await
        });
        Self { sender, closed: std::thread::spawn(move || drop(runtime.block_on(driver))) }
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_finished()
    }

    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        // The runtime's timer would not do, since it ends with the connection.
        let timer = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        timer.block_on(async { tokio::time::timeout(PATIENCE, future).await }).unwrap()
    }

    pub fn send(&mut self, request: http::request::Builder, ends: bool) -> (ResponseFuture, SendStream<Bytes>) {
        self.sender.clone().send_request(request.body(()).unwrap(), ends).unwrap()
    }

    pub fn begin(&mut self, target: &str) -> ResponseFuture {
        self.send(Request::get(format!("https://localhost{target}")), true).0
    }

    pub fn get(&mut self, target: &str) -> Response<RecvStream> {
        let response = self.begin(target);
        self.wait(response).unwrap()
    }

    pub fn data(&self, body: &mut RecvStream) -> Option<Result<Bytes, h2::Error>> {
        let data = self.wait(body.data());
        if let Some(Ok(data)) = &data {
            body.flow_control().release_capacity(data.len()).unwrap();
        }
        data
    }

    pub fn text(&self, body: &mut RecvStream) -> Result<String, h2::Error> {
        std::iter::from_fn(|| self.data(body)).map(|data| Ok(String::from_utf8_lossy(&data?).into_owned())).collect()
    }

    pub fn trailers(&self, body: &mut RecvStream) -> HeaderMap {
        self.wait(body.trailers()).unwrap().unwrap()
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> (SendRequest<Bytes>, tokio::task::JoinHandle<Result<(), h2::Error>>) {
    let mut builder = h2::client::Builder::new();
    let (sender, mut connection) = builder
        .initial_connection_window_size(1 << 30)
        .max_concurrent_reset_streams(10_000)
        .handshake(stream)
        .await
        .unwrap();
    let mut ping = connection.ping_pong().unwrap();
    let driver = tokio::spawn(connection);
    // The server's settings come before its answer.
    ping.ping(h2::Ping::opaque()).await.unwrap();
    (sender, driver)
}
