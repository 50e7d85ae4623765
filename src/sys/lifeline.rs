//! Has the kernel kill a process group when this process ends, however it ends.
//!
//! When one end of a pipe closes, the kernel signals the owner of the other, if that end asks for it (`O_ASYNC` in
//! fcntl(2)). Both ends ask here, since a dying process closes them in no set order. A parent-death signal would reach
//! only one process, and would need a slower way of starting it.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;

use super::process::Pid;

/// The command that chooses the signal. The libc crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// Dropping the lifeline kills the group too.
pub struct Lifeline {
    reader: PipeReader,
    writer: PipeWriter,
}

impl Lifeline {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self { reader, writer })
    }

    /// The kernel remembers the group itself, so a later one with the same number is safe.
    pub fn attach(&self, group: Pid) -> io::Result<()> {
        let settings =
            [(libc::F_SETOWN, -group.as_raw_pid()), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
        for end in [self.reader.as_raw_fd(), self.writer.as_raw_fd()] {
            for (command, value) in settings {
                // SAFETY: the descriptor is ours, and each of these commands takes a plain number.
                if unsafe { libc::fcntl(end, command, value) } == -1 {
                    return Err(io::Error::last_os_error());
                }
            }
        }
        Ok(())
    }
}
