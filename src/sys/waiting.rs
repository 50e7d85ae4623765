//! What the threads of another process are waiting for.

use std::io::PipeWriter;
use std::path::Path;

use rustix::process::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadWait {
    /// The thread is reading the pipe that was asked about.
    Pipe,
    /// The thread waits for a child or for another thread.
    Relative,
    /// The thread runs, waits for something else, or cannot be seen into.
    Other,
}

pub fn waits_of(pid: Pid, pipe: &PipeWriter) -> Vec<ThreadWait> {
    let Ok(threads) = std::fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid())) else {
        return vec![ThreadWait::Other];
    };
    threads.flatten().map(|thread| wait_of(&thread.path(), pipe).unwrap_or(ThreadWait::Other)).collect()
}

/// The `syscall` file has the call's number, and then its arguments in hexadecimal.
fn wait_of(thread: &Path, pipe: &PipeWriter) -> Option<ThreadWait> {
    let text = std::fs::read_to_string(thread.join("syscall")).ok()?;
    let mut words = text.split(' ');
    match words.next()?.parse().ok()? {
        libc::SYS_wait4 | libc::SYS_waitid | libc::SYS_futex => Some(ThreadWait::Relative),
        libc::SYS_read => {
            let descriptor = u32::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
            let read = rustix::fs::stat(thread.join(format!("fd/{descriptor}"))).ok()?;
            let ours = rustix::fs::fstat(pipe).ok()?;
            let is_ours = read.st_dev == ours.st_dev && read.st_ino == ours.st_ino;
            Some(if is_ours { ThreadWait::Pipe } else { ThreadWait::Other })
        }
        _ => None,
    }
}
