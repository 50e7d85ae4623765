//! The small server that nodes fetch a version's archive from.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OnceCell, Semaphore};

use super::api::Api;
use super::archive::{self, LeavesOut};
use crate::launcher::LaunchTemplate;

const MOST_DOWNLOADS: usize = 256;
const HEAD_LIMIT: Duration = Duration::from_secs(5);
const MAX_HEAD_BYTES: u64 = 8 * 1024;
const DOWNLOAD_LIMIT: Duration = Duration::from_secs(30 * 60);

/// By the secret in their URL.
type Files = Arc<Mutex<HashMap<String, PathBuf>>>;

pub(super) struct Shelf {
    state_folder: PathBuf,
    advertise: Option<IpAddr>,
    address: OnceCell<SocketAddr>,
    files: Files,
}

/// It can be fetched until it is dropped.
pub(super) struct Package {
    pub url: String,
    pub digest: String,
    pub bytes: u64,
    secret: String,
    files: Files,
}

impl Shelf {
    pub fn new(state_folder: &Path, advertise: Option<IpAddr>) -> io::Result<Self> {
        // An earlier proxy's, if there is one.
        let _ = fs::remove_dir_all(state_folder.join("packages"));
        std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700)
            .create(state_folder.join("packages"))?;
        Ok(Self { state_folder: state_folder.into(), advertise, address: OnceCell::new(), files: Files::default() })
    }

    pub async fn pack(&self, template: LaunchTemplate, leaves_out: LeavesOut, api: &Api) -> anyhow::Result<Package> {
        let address = self
            .address
            .get_or_try_init(|| self.listen(api))
            .await
            .context("cannot offer files to Nomad's nodes; give --advertise")?;
        let (secret, state_folder) = (crate::digest::random_secret()?, self.state_folder.clone());
        let path = state_folder.join("packages").join(&secret);
        self.files.lock().insert(secret.clone(), path.clone());
        let mut package = Package {
            url: format!("http://{address}/{secret}"),
            digest: String::new(),
            bytes: 0,
            secret,
            files: self.files.clone(),
        };
        let write = move || {
            archive::write(&template, &leaves_out, &state_folder, &path).context("cannot pack its files")?;
            (package.digest, package.bytes) = (crate::digest::of_file(&path)?, path.metadata()?.len());
            Ok(package)
        };
        tokio::task::spawn_blocking(write).await?
    }

    /// By default, on the address by which we reach Nomad.
    async fn listen(&self, api: &Api) -> anyhow::Result<SocketAddr> {
        let ip = match self.advertise {
            Some(ip) => ip,
            None => {
                let host = api.address.host().unwrap_or_default().trim_matches(['[', ']']);
                let nomad = tokio::net::lookup_host((host, 1)).await?.next().context("NOMAD_ADDR has no address")?;
                // Connecting a datagram socket sends nothing, and chooses the route.
                let socket = socket2::Socket::new(socket2::Domain::for_address(nomad), socket2::Type::DGRAM, None)?;
                socket.connect(&nomad.into())?;
                socket.local_addr()?.as_socket().context("there is no route to Nomad")?.ip()
            }
        };
        let (listener, files) = (TcpListener::bind((ip, 0)).await?, self.files.clone());
        let address = listener.local_addr()?;
        tokio::spawn(async move {
            let room = Arc::new(Semaphore::new(MOST_DOWNLOADS));
            while let Ok(place) = room.clone().acquire_owned().await {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        let download = tokio::time::timeout(DOWNLOAD_LIMIT, hand_out(stream, files.clone()));
                        tokio::spawn(async move { (download.await, drop(place)) });
                    }
                    Err(_) => tokio::time::sleep(super::cluster::RETRY_PAUSE).await,
                }
            }
        });
        Ok(address)
    }
}

impl Drop for Package {
    fn drop(&mut self) {
        self.files.lock().remove(&self.secret).map(fs::remove_file);
    }
}

async fn hand_out(mut stream: TcpStream, files: Files) -> anyhow::Result<()> {
    let (mut reader, mut head) = (BufReader::new((&mut stream).take(MAX_HEAD_BYTES)), String::new());
    let read_head = async {
        while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head).await.is_ok_and(|count| count > 0) {}
    };
    tokio::time::timeout(HEAD_LIMIT, read_head).await?;
    let path = head.split(' ').nth(1).and_then(|target| files.lock().get(target.trim_start_matches('/')).cloned());
    let Some(path) = path else {
        return Ok(stream
            .write_all(b"HTTP/1.1 404 Not Found\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            .await?);
    };
    let file = tokio::fs::File::open(path).await?;
    stream
        .write_all(
            format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", file.metadata().await?.len())
                .as_bytes(),
        )
        .await?;
    if head.starts_with("GET ") {
        tokio::io::copy_buf(&mut BufReader::with_capacity(256 * 1024, file), &mut stream).await?;
    }
    Ok(())
}
