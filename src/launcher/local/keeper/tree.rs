//! The app and all its descendants, as one thing to signal and to reap.

use std::collections::HashSet;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, WaitOptions, getpgid, getpid, kill_process, kill_process_group, wait};

use crate::launcher::Ending;
use crate::sys::process::{Reaped, children, descendants, reap};
use crate::sys::usage;

pub(super) struct Tree {
    /// The first process, and the leader of the group.
    app: Pid,
    status: Option<ExitStatus>,
    state: State,
    is_interrupted: bool,
}

enum State {
    Running,
    /// With the processes that were stopped.
    Frozen(Vec<Pid>),
    /// With those outside the group that have had their own SIGTERM.
    Terminating(HashSet<Pid>),
}

impl Tree {
    pub fn new(app: Pid) -> Self {
        Self { app, status: None, state: State::Running, is_interrupted: false }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running)
    }

    pub fn is_frozen(&self) -> bool {
        matches!(self.state, State::Frozen(_))
    }

    /// Reaps what has ended, and returns whether the instance goes on. After SIGTERM it does while any
    /// process lives: the first is often a shell, which ends at once.
    pub fn tend(&mut self) -> bool {
        let any_left = self.reap_ended();
        if self.is_interrupted && self.status.is_some() && self.is_running() {
            self.terminate();
        }
        let State::Terminating(asked) = &mut self.state else { return self.status.is_none() };
        let left_group = children(getpid()).into_iter().filter(|child| getpgid(Some(*child)) != Ok(self.app));
        send(left_group.filter(|child| asked.insert(*child)), Signal::TERM);
        any_left
    }

    pub fn freeze(&mut self) {
        self.signal_group(Signal::STOP);
        let mut stopped = Vec::new();
        // One that has left the group may fork before it stops.
        while let found @ [_, ..] =
            &descendants(getpid()).into_iter().filter(|pid| !stopped.contains(pid)).collect::<Vec<_>>()[..]
        {
            send(found.iter().copied(), Signal::STOP);
            stopped.extend(found);
        }
        self.state = State::Frozen(stopped);
    }

    pub fn page_out(&self) -> io::Result<()> {
        if usage::field("/proc/meminfo", "SwapTotal") == Some(0) {
            return Err(io::Error::other("this machine has no swap"));
        }
        descendants(getpid()).into_iter().try_for_each(usage::page_out)
    }

    pub fn thaw(&mut self) {
        if let State::Frozen(stopped) = &self.state {
            self.signal_group(Signal::CONT);
            send(stopped.iter().copied(), Signal::CONT);
            self.state = State::Running;
        }
    }

    /// Returns whether the first process is still there to take it.
    pub fn interrupt(&mut self) -> bool {
        self.is_interrupted = true;
        self.signal_group(Signal::INT);
        self.status.is_none()
    }

    pub fn terminate(&mut self) {
        self.thaw();
        self.signal_group(Signal::TERM);
        self.state = State::Terminating(HashSet::new());
    }

    /// Goes round until no child is left, since a process may fork while the others are listed.
    pub fn kill(mut self) -> Ending {
        self.signal_group(Signal::KILL);
        while self.reap_ended() {
            let all = descendants(getpid());
            // All stop first. Otherwise an app that forks without end would take each place that a kill frees.
            send(all.iter().copied(), Signal::STOP);
            send(all, Signal::KILL);
            if let Ok(Some((pid, status))) = wait(WaitOptions::empty()) {
                self.note(pid, ExitStatus::from_raw(status.as_raw()));
            }
        }
        let status = self.status.unwrap_or_default();
        status.signal().map_or(Ending::Exited(status.code().unwrap_or_default()), Ending::Signalled)
    }

    fn signal_group(&self, signal: Signal) {
        // Once the app is reaped, its id may be someone else's.
        if self.status.is_none() {
            let _ = kill_process_group(self.app, signal);
        } else {
            send(descendants(getpid()).into_iter().filter(|pid| getpgid(Some(*pid)) == Ok(self.app)), signal);
        }
    }

    /// Returns whether any child is left.
    fn reap_ended(&mut self) -> bool {
        loop {
            match reap() {
                Reaped::Child(pid, status) => self.note(pid, status),
                Reaped::Resumed => {}
                Reaped::AllRunning => return true,
                Reaped::NoChildren => return false,
            }
        }
    }

    fn note(&mut self, ended: Pid, status: ExitStatus) {
        if ended == self.app {
            self.status.get_or_insert(status);
        }
    }
}

fn send(processes: impl IntoIterator<Item = Pid>, signal: Signal) {
    for pid in processes {
        // It may have ended meanwhile.
        let _ = kill_process(pid, signal);
    }
}
