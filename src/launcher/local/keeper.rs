//! The keeper process: starts one app, and makes sure that nothing of it outlives the instance.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, getpgid, getpid, kill_process, kill_process_group};
use serde::de::DeserializeOwned;

use super::entrypoint;
use super::wire::{self, Job};
use crate::launcher::{Ending, News, Signal};
use crate::sys::process::{Reaped, become_reaper, children, reap, set_descriptor_limit};
use crate::sys::signals::{self, ChildSignals};

/// Fixed, so that the wait after a long boot is no longer than after a short one.
const PROBE_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000 };
const PROBE_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Booting,
    Listening,
    /// SIGTERM was sent. Descendants get their grace even if the first process, often a shell, ends at once.
    Terminating,
}

struct Keeper {
    control: BufReader<UnixStream>,
    status: Option<ExitStatus>,
}

pub(super) fn run(control: UnixStream, output: OwnedFd) {
    let mut keeper = Keeper { control: BufReader::new(control), status: None };
    let ending = keeper.keep(output).unwrap_or_else(|error| Ending::Error(format!("cannot run it: {error}")));
    keeper.tell(&News::Ended(ending));
}

impl Keeper {
    fn keep(&mut self, output: OwnedFd) -> io::Result<Ending> {
        become_reaper(c"iw-keeper")?;
        // The spawner's requests came this way. Holding the socket would hide its death from the proxy.
        rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        let job: Job = self.receive().ok_or(io::ErrorKind::UnexpectedEof)?;
        set_descriptor_limit(job.descriptor_limit)?;
        // Never written and never closed: dev servers exit at the end of their input.
        let (input, _held_open) = io::pipe()?;
        signals::unblock_all();
        let app = entrypoint::spawn(&job, input.into(), output)?;
        self.tell(&News::Spawned { pid: app.as_raw_pid().unsigned_abs() });

        let supervised = self.supervise(app, job.port);
        self.kill_all(app);
        supervised?;
        let status = self.status.unwrap_or_default();
        Ok(status.signal().map_or(Ending::Exited(status.code().unwrap_or_default()), Ending::Signalled))
    }

    /// Returns when it is time to kill whatever is left.
    fn supervise(&mut self, app: Pid, port: u16) -> io::Result<()> {
        let child_ended = ChildSignals::watch()?;
        let (mut phase, mut asked) = (Phase::Booting, HashSet::new());
        loop {
            child_ended.clear();
            if !self.reap_ended(app) || (self.status.is_some() && phase != Phase::Terminating) {
                return Ok(());
            }
            match phase {
                Phase::Booting => {
                    if let Some(address) = probe(port) {
                        self.tell(&News::Listening(address));
                        phase = Phase::Listening;
                    }
                }
                Phase::Listening => {}
                Phase::Terminating => {
                    let left_group = children(getpid()).into_iter().filter(|child| getpgid(Some(*child)) != Ok(app));
                    left_group
                        .filter(|child| asked.insert(*child))
                        .for_each(|child| _ = kill_process(child, process::Signal::TERM));
                }
            }

            if self.control.buffer().is_empty() {
                let mut sources =
                    [PollFd::new(self.control.get_ref(), PollFlags::IN), PollFd::new(&child_ended, PollFlags::IN)];
                rustix::io::retry_on_intr(|| poll(&mut sources, (phase == Phase::Booting).then_some(&PROBE_INTERVAL)))?;
                if sources[0].revents().is_empty() {
                    continue;
                }
            }
            match self.receive() {
                Some(Signal::Terminate) => {
                    let _ = kill_process_group(app, process::Signal::TERM);
                    phase = Phase::Terminating;
                }
                Some(Signal::Kill) | None => return Ok(()),
            }
        }
    }

    /// Returns whether any child is left.
    fn reap_ended(&mut self, app: Pid) -> bool {
        loop {
            match reap() {
                Reaped::Child(pid, status) => self.note(app, pid, status),
                Reaped::AllRunning => return true,
                Reaped::NoChildren => return false,
            }
        }
    }

    fn note(&mut self, app: Pid, ended: Pid, status: ExitStatus) {
        if ended == app {
            self.status.get_or_insert(status);
        }
    }

    /// Each round kills our children, whose own children then become ours.
    fn kill_all(&mut self, app: Pid) {
        // Once the app is reaped, its id may be someone else's.
        if self.status.is_none() {
            let _ = kill_process_group(app, process::Signal::KILL);
        }
        while self.reap_ended(app) {
            children(getpid()).into_iter().for_each(|child| _ = kill_process(child, process::Signal::KILL));
            if let Ok(Some((pid, status))) = process::wait(process::WaitOptions::empty()) {
                self.note(app, pid, ExitStatus::from_raw(status.as_raw()));
            }
        }
    }

    /// `None` once the proxy is gone.
    fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut line = String::new();
        self.control.read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }

    fn tell(&mut self, news: &News) {
        // If the proxy is gone, the next read says so.
        let _ = wire::encode(news).and_then(|line| self.control.get_mut().write_all(&line));
    }
}

fn probe(port: u16) -> Option<SocketAddr> {
    let loopbacks = [IpAddr::from(Ipv4Addr::LOCALHOST), IpAddr::from(Ipv6Addr::LOCALHOST)];
    loopbacks.into_iter().map(|ip| SocketAddr::new(ip, port)).find(|address| {
        // TCP lets a socket connect to itself when the kernel picks that very port for it.
        TcpStream::connect_timeout(address, PROBE_TIMEOUT)
            .and_then(|stream| stream.local_addr())
            .is_ok_and(|local| local != *address)
    })
}
