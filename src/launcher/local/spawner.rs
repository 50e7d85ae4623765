//! The spawner process: forks a keeper on request, and sweeps up after one that is killed.

use std::collections::HashMap;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, getpid, kill_process};

use super::keeper;
use crate::launcher::{ProcessEvent, wire};
use crate::sys::process::{Reaped, become_reaper, children, fork, reap_and_resume};
use crate::sys::signals::{ChildSignals, survive_usual_signals};
use crate::sys::sockets::receive_descriptors;

/// Unlike the proxy's name, so that `pkill idlewake` leaves someone to clean up.
pub const NAME: &str = "iw-spawner";

#[derive(Default)]
struct Spawner {
    keepers: HashMap<Pid, UnixStream>,
    /// The sockets of killed keepers. They stay open, so that the proxy waits, until the orphans are gone.
    unswept: Vec<UnixStream>,
}

/// Takes requests on standard input, until it closes and no child is left.
pub fn run() -> io::Result<()> {
    survive_usual_signals();
    become_reaper(c"iw-spawner")?;
    let (requests, child_ended) = (io::stdin(), ChildSignals::watch()?);
    let mut spawner = Spawner::default();
    let mut open = true;
    loop {
        let mut sources = [PollFd::new(&child_ended, PollFlags::IN), PollFd::new(&requests, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut sources[..1 + usize::from(open)], None))?;
        if !sources[1].revents().is_empty() {
            match receive_descriptors(&requests) {
                Ok(Some(descriptors)) => spawner.fork_keeper(descriptors),
                Ok(None) | Err(_) => {
                    open = false;
                    // A keeper takes the end of its input as the order to kill.
                    spawner.keepers.values().for_each(|control| drop(control.shutdown(Shutdown::Read)));
                }
            }
        }
        child_ended.clear();
        if !spawner.sweep() && !open {
            return Ok(());
        }
    }
}

impl Spawner {
    fn fork_keeper(&mut self, descriptors: Vec<OwnedFd>) {
        let mut descriptors = descriptors.into_iter();
        let (Some(control), Some(errors)) = (descriptors.next(), descriptors.next()) else { return };
        let streams = keeper::StandardStreams { errors, output: descriptors.next(), input: descriptors.next() };
        let control = UnixStream::from(control);
        match fork() {
            Ok(Some(keeper)) => drop(self.keepers.insert(keeper, control)),
            Ok(None) => {
                *self = Self::default();
                keeper::run(control, streams);
                std::process::exit(0);
            }
            Err(error) => wire::tell(&control, &ProcessEvent::Ended(error.into())),
        }
    }

    /// Returns whether any child is left.
    fn sweep(&mut self) -> bool {
        let any_left = loop {
            match reap_and_resume() {
                Reaped::Child(pid, status) => {
                    self.unswept.extend(self.keepers.remove(&pid).filter(|_| !status.success()))
                }
                Reaped::Resumed => {}
                Reaped::AllRunning => break true,
                Reaped::NoChildren => break false,
            }
        };
        if !self.unswept.is_empty() {
            let mut orphans = children(getpid());
            orphans.retain(|pid| !self.keepers.contains_key(pid));
            if orphans.is_empty() {
                self.unswept.clear();
            }
            // Their own children come to us next, with another SIGCHLD.
            orphans.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
        }
        any_left
    }
}
