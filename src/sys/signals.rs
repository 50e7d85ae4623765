//! Sending signals, surviving them, and waiting for them in the single-threaded helper processes.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;
use tokio::signal::unix::SignalKind;

use super::process::Pid;

/// The signals that we send.
#[derive(Clone, Copy)]
pub enum UnixSignal {
    Interrupt,
    Terminate,
    Quit,
    Hangup,
    User1,
    User2,
    WindowChange,
    Kill,
    Stop,
    Continue,
}

impl UnixSignal {
    pub fn send_to(self, pid: Pid) -> io::Result<()> {
        Ok(rustix::process::kill_process(pid, self.native())?)
    }

    /// Passes over any process that has ended meanwhile.
    pub fn send_to_each(self, processes: &[Pid]) {
        for pid in processes {
            let _ = self.send_to(*pid);
        }
    }

    pub fn send_to_group(self, leader: Pid) -> io::Result<()> {
        Ok(rustix::process::kill_process_group(leader, self.native())?)
    }

    fn native(self) -> Signal {
        match self {
            Self::Interrupt => Signal::INT,
            Self::Terminate => Signal::TERM,
            Self::Quit => Signal::QUIT,
            Self::Hangup => Signal::HUP,
            Self::User1 => Signal::USR1,
            Self::User2 => Signal::USR2,
            Self::WindowChange => Signal::WINCH,
            Self::Kill => Signal::KILL,
            Self::Stop => Signal::STOP,
            Self::Continue => Signal::CONT,
        }
    }
}

/// The signal that a terminal sends for Ctrl-Z.
pub fn terminal_stop() -> SignalKind {
    SignalKind::from_raw(libc::SIGTSTP)
}

/// A descriptor that is readable when a child has ended.
pub struct ChildSignals(OwnedFd);

impl ChildSignals {
    /// Also holds back every other signal that can be. A service manager signals every process at once, an app may
    /// signal its parent, and the helpers must outlast both.
    pub fn watch() -> io::Result<Self> {
        set_mask(&Vec::from_iter(1..=libc::SIGRTMAX()));
        // SAFETY: the set is initialised, and outlives the call.
        match unsafe { libc::signalfd(-1, &set_of(&[libc::SIGCHLD]), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            fd => Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) })),
        }
    }

    pub fn clear(&self) {
        // SIGCHLD does not queue, so one read empties it; finding it empty is as good.
        let _ = rustix::io::read(&self.0, &mut [0; size_of::<libc::signalfd_siginfo>()]);
    }

    /// Waits for a child to end, for `input` to be readable or for the deadline. Returns whether `input` is readable.
    pub fn wait_with(&self, input: Option<BorrowedFd<'_>>, deadline: Option<Instant>) -> io::Result<bool> {
        let time_left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = time_left.and_then(|time_left| Timespec::try_from(time_left).ok());
        let wait = |sources: &mut [PollFd<'_>]| rustix::io::retry_on_intr(|| poll(sources, timeout.as_ref()));
        let children = PollFd::new(&self.0, PollFlags::IN);
        let Some(input) = input else {
            wait(&mut [children])?;
            return Ok(false);
        };
        let mut sources = [PollFd::new(&input, PollFlags::IN), children];
        wait(&mut sources)?;
        Ok(!sources[0].revents().is_empty())
    }
}

/// Makes a signal do nothing to this process. Unlike an ignored signal, it has its usual effect on programs that we run.
fn survive(signal: libc::c_int) {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: the handler touches nothing, so it may run at any moment.
    unsafe { libc::signal(signal, do_nothing as extern "C" fn(libc::c_int) as libc::sighandler_t) };
}

/// Makes a write past `ulimit -f` fail, where it would have ended this process.
pub fn survive_file_size_limit() {
    survive(libc::SIGXFSZ);
}

/// Guards a keeper in the moment in which it starts its app, and so holds back no signal. A fault must still end it.
pub fn survive_usual_signals() {
    use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM] {
        survive(signal);
    }
}

/// A child inherits its parent's blocked signals, and an app must start with none.
pub fn unblock_all() {
    set_mask(&[]);
}

fn set_mask(signals: &[libc::c_int]) {
    // SAFETY: the set is initialised, and the old mask may be null. With SIG_SETMASK it cannot fail.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &set_of(signals), std::ptr::null_mut()) };
}

fn set_of(signals: &[libc::c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: sigemptyset initialises the set, and sigaddset only sets bits in it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}
