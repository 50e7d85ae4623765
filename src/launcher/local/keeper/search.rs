//! Finds the app's listener by looking at what really listens, where confinement has not announced it.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{geteuid, getpid};

use super::confinement::{Findings, USUAL_PORT};
use super::folders::Scratch;
use crate::config::Listen;
use crate::launcher::ProcessEvent;
use crate::launcher::local::job::Job;
use crate::launcher::wire::tell;
use crate::sys::listeners::{self, ListeningSocket};
use crate::sys::process::descendants;
use crate::upstream::Address;

/// Fixed, so that the wait after a long boot is no longer than after a short one.
const QUICK_INTERVAL: Duration = Duration::from_micros(500);
/// Under confinement, only for the calls that it cannot see.
const SLOW_INTERVAL: Duration = Duration::from_millis(50);
/// For a look at every port, which costs more.
const SURVEY_INTERVAL: Duration = Duration::from_millis(250);

/// Debuggers, live reloading and databases, which a dev command may start beside its server.
const TOOL_PORTS: [u16; 10] = [2345, 3306, 5005, 5432, 5678, 6379, 9229, 9230, 24678, 27017];
/// From here on the kernel hands ports out, to whatever talks among an app's own processes.
const FIRST_RANDOM_PORT: u16 = 32768;
/// An app may listen on thousands, and each report is a line in the log.
const MOST_REPORTED_PORTS: usize = 10;

pub(super) struct Search<'a> {
    job: &'a Job,
    findings: &'a Findings,
    scratch: Option<&'a mut Scratch>,
    next_look: Instant,
    next_survey: Instant,
    reported_ports: HashSet<u16>,
}

impl<'a> Search<'a> {
    pub fn new(job: &'a Job, findings: &'a Findings, scratch: Option<&'a mut Scratch>) -> Self {
        let now = Instant::now();
        let mut search = Self {
            job,
            findings,
            scratch,
            next_look: now,
            next_survey: now + SURVEY_INTERVAL,
            reported_ports: HashSet::new(),
        };
        search.next_look += search.interval();
        search
    }

    /// The app refused a connection, so its port may be anyone's by now.
    pub fn restart(&mut self) {
        self.findings.forget();
        self.next_look = Instant::now() + QUICK_INTERVAL * 4;
    }

    fn interval(&self) -> Duration {
        if self.findings.sees_all() && self.job.listen != Listen::Unix { SLOW_INTERVAL } else { QUICK_INTERVAL }
    }

    /// Returns when to look again. An error ends the instance.
    pub fn look(&mut self, proxy: &UnixStream) -> io::Result<Instant> {
        let now = Instant::now();
        if now < self.next_look {
            return Ok(self.next_look);
        }
        self.next_look = now + self.interval();
        if self.job.listen == Listen::Unix {
            if let Some(path) = self.scratch.as_mut().and_then(|scratch| scratch.listening_socket()) {
                self.findings.announce(proxy, Address::Unix(path.into()));
            }
            return Ok(self.next_look);
        }
        let surveys = now >= self.next_survey || (self.job.takes_any_port && self.findings.sees_all());
        if surveys {
            self.next_survey = now + SURVEY_INTERVAL;
        }
        let port = if surveys { 0 } else { self.findings.port().or(self.job.fixed_port).unwrap_or(self.job.port) };
        match listeners::on_port(port) {
            Ok(listeners) if listeners.is_empty() => {}
            Ok(listeners) => self.examine(&listeners, proxy)?,
            Err(_) if self.findings.sees_all() => {}
            Err(error) => {
                return Err(io::Error::other(format!(
                    "this kernel does not say who listens ({error}); use `listen: unix`"
                )));
            }
        }
        Ok(self.next_look)
    }

    fn examine(&mut self, listeners: &[ListeningSocket], proxy: &UnixStream) -> io::Result<()> {
        let wanted = [self.findings.port(), Some(self.job.port), self.job.fixed_port, Some(USUAL_PORT)];
        let (inodes, is_complete) = sockets_of_tree();
        let uid = self.job.account.as_ref().map_or(geteuid().as_raw(), |account| account.uid);
        // If a process hides its descriptors, its user and the port that we chose are all there is to go by.
        let is_own = |listener: &&ListeningSocket| {
            inodes.contains(&listener.inode)
                || (!is_complete && listener.uid == uid && listener.address.port() == self.job.port)
        };
        let own = || listeners.iter().filter(is_own);
        let ports = || own().map(|listener| listener.address.port());
        let chosen = || {
            ports()
                .filter(|port| self.job.takes_any_port && !TOOL_PORTS.contains(port) && *port < FIRST_RANDOM_PORT)
                .min()
        };
        let Some(port) =
            wanted.into_iter().flatten().find(|wanted| ports().any(|port| port == *wanted)).or_else(chosen)
        else {
            // Under confinement, its port may be one that is about to be announced.
            for actual in ports() {
                let may_report = !self.findings.is_announced() && self.reported_ports.len() < MOST_REPORTED_PORTS;
                if may_report && self.reported_ports.insert(actual) {
                    tell(proxy, &ProcessEvent::WrongPort { expected: self.job.port, actual });
                }
            }
            return Ok(());
        };
        if self.findings.is_announced() {
            return Ok(());
        }
        let mut addresses = own().map(|listener| listener.address).filter(|address| address.port() == port);
        if let Some(open) = addresses.clone().find(|address| !address.ip().is_loopback()) {
            let exposure = format!("it listens on {open}, where clients can go round the proxy");
            if self.job.confine && self.job.proxy_is_public {
                return Err(io::Error::other(format!(
                    "{exposure}, and could not be confined; have it bind 127.0.0.1:$PORT, or set `confine: false`"
                )));
            }
            tell(proxy, &ProcessEvent::Notice(format!("{exposure}; have it bind 127.0.0.1:$PORT")));
        }
        if let Some(mut address) = addresses.next() {
            match address.ip() {
                IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
                IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
                _ => {}
            }
            self.findings.announce(proxy, Address::Tcp(address));
        }
        Ok(())
    }
}

/// The inodes of the tree's sockets, and whether every process let us see its own.
fn sockets_of_tree() -> (HashSet<u64>, bool) {
    let (mut inodes, mut is_complete) = (HashSet::new(), true);
    for pid in descendants(getpid()) {
        match std::fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())) {
            Ok(descriptors) => {
                let targets = descriptors.flatten().filter_map(|descriptor| descriptor.path().read_link().ok());
                inodes.extend(targets.filter_map(|target| {
                    target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse::<u64>().ok()
                }));
            }
            Err(error) => is_complete &= error.kind() != io::ErrorKind::PermissionDenied || is_zombie(pid),
        }
    }
    (inodes, is_complete)
}

fn is_zombie(pid: rustix::process::Pid) -> bool {
    crate::sys::usage::stat(pid).is_none_or(|stat| stat.resident_bytes == 0)
}
