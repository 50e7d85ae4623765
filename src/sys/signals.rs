//! Signals for the single-threaded helper processes, as a descriptor to poll.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

/// Readable when a child has ended.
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
}

impl AsFd for ChildSignals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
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

/// For the moment in which a keeper holds back no signal, as it starts its app. A fault must still end it.
pub fn survive_usual_signals() {
    use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM].into_iter().for_each(survive);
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
