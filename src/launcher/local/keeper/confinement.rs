//! Makes the app's listener land on loopback, at a port of its own, and hears at once when it listens.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use socket2::{Socket, Type};

use crate::config::Listen;
use crate::launcher::ProcessEvent;
use crate::launcher::local::job::Job;
use crate::launcher::wire::tell;
use crate::sys::seccomp::{Call, Interceptor, Verdict};
use crate::upstream::Address;

/// App Engine lets an app listen here instead of on `$PORT`.
pub(super) const USUAL_PORT: u16 = 8080;

/// What the keeper's two threads know of the app's listener.
#[derive(Default)]
pub(super) struct Findings {
    announced: AtomicBool,
    /// Whether every `bind` so far has been seen and understood.
    sees_all: AtomicBool,
    /// The port last announced.
    port: AtomicU16,
}

impl Findings {
    pub fn announce(&self, proxy: &UnixStream, address: Address) {
        if let Address::Tcp(address) = address {
            self.port.store(address.port(), SeqCst);
        }
        self.announced.store(true, SeqCst);
        tell(proxy, &ProcessEvent::Listening(address));
    }

    pub fn forget(&self) {
        self.announced.store(false, SeqCst);
    }

    pub fn is_announced(&self) -> bool {
        self.announced.load(SeqCst)
    }

    pub fn sees_all(&self) -> bool {
        self.sees_all.load(SeqCst)
    }

    pub fn port(&self) -> Option<u16> {
        Some(self.port.load(SeqCst)).filter(|port| *port != 0)
    }
}

/// Puts this thread, and so the app, under the filter, if the job and the kernel allow. Calls wait
/// until the returned function is called, which keeps the news in order.
pub(super) fn begin(job: &Job, proxy: &UnixStream, findings: &Arc<Findings>) -> io::Result<impl FnOnce() + use<>> {
    let (sender, receiver) = mpsc::channel();
    let mut interceptor = None;
    if job.confine {
        let mut confiner = Confiner {
            port: job.port,
            aliases: [USUAL_PORT, job.fixed_port.unwrap_or(USUAL_PORT)],
            announces: job.listen == Listen::Port,
            granted: HashMap::new(),
            proxy: proxy.try_clone()?,
            findings: findings.clone(),
        };
        // Started first, so that its own calls are outside the filter.
        std::thread::Builder::new().spawn(move || receiver.recv().map(|interceptor| confiner.serve(&interceptor)))?;
        interceptor = Interceptor::install().ok();
        findings.sees_all.store(interceptor.is_some(), SeqCst);
    }
    Ok(move || _ = interceptor.map(|interceptor| sender.send(interceptor)))
}

struct Confiner {
    port: u16,
    aliases: [u16; 2],
    announces: bool,
    /// From the port that the app asked for to the one that it got.
    granted: HashMap<u16, u16>,
    proxy: UnixStream,
    findings: Arc<Findings>,
}

impl Confiner {
    fn serve(&mut self, interceptor: &Interceptor) {
        while let Ok(call) = interceptor.next() {
            let verdict = match call.backlog() {
                Some(backlog) => self.listen(interceptor, &call, backlog),
                None => self.bind(interceptor, &call),
            };
            // We cannot see into a process that is not dumpable. The search then finds what it did.
            let verdict = verdict.inspect_err(|_| self.findings.sees_all.store(false, SeqCst));
            interceptor.answer(call, verdict.unwrap_or(Verdict::Proceed));
        }
    }

    fn bind(&mut self, interceptor: &Interceptor, call: &Call) -> io::Result<Verdict> {
        let Some(asked) =
            call.address()?.filter(|asked| asked.port() == self.port || self.aliases.contains(&asked.port()))
        else {
            return Ok(Verdict::Proceed);
        };
        let socket = Socket::from(interceptor.socket_of(call)?);
        if socket.r#type()? != Type::STREAM {
            return Ok(Verdict::Proceed);
        }
        let ip: IpAddr = match asked.ip() {
            ip if ip.to_canonical().is_loopback() => ip,
            IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(_) if socket.only_v6()? => Ipv6Addr::LOCALHOST.into(),
            IpAddr::V6(_) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        };
        crate::sys::tcp::tune_for_loopback(&socket);
        let bind = |port| socket.bind(&SocketAddr::new(ip, port).into());
        let result = match self.granted.get(&asked.port()) {
            Some(&port) => bind(port),
            // If another program has taken `$PORT`, any port will do, since we say which to dial.
            None if asked.port() == self.port => bind(self.port).or_else(|_| bind(0)),
            None => bind(0),
        };
        if let (Ok(()), Some(bound)) = (&result, socket.local_addr()?.as_socket()) {
            self.granted.insert(asked.port(), bound.port());
        }
        Ok(Verdict::Done(result))
    }

    fn listen(&self, interceptor: &Interceptor, call: &Call, backlog: i32) -> io::Result<Verdict> {
        let socket = Socket::from(interceptor.socket_of(call)?);
        let is_granted = |bound: &SocketAddr| self.announces && self.granted.values().any(|port| *port == bound.port());
        let Some(bound) = socket.local_addr()?.as_socket().filter(is_granted) else { return Ok(Verdict::Proceed) };
        // Made here, since we would not hear when the app's own call had finished.
        let result = socket.listen(backlog);
        // An app that listens on both serves on `$PORT`.
        let is_better =
            self.granted.get(&self.port) == Some(&bound.port()) && self.findings.port() != Some(bound.port());
        if result.is_ok() && (!self.findings.is_announced() || is_better) {
            self.findings.announce(&self.proxy, Address::Tcp((bound.ip().to_canonical(), bound.port()).into()));
        }
        Ok(Verdict::Done(result))
    }
}
