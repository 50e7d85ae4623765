//! Forking, and finding and reaping children.

use std::ffi::CStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};

/// Returns the child's id in the parent, and `None` in the child.
///
/// Only the spawner calls this. It never starts a thread, so no lock is held across the fork.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the caller is single-threaded, so the child may go on to run any code.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Leaves the terminal's session, takes a new name, and adopts the orphans among its descendants.
pub fn become_reaper(name: &CStr) -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::thread::set_name(name)?;
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// The direct children of every thread of a process. None, if it is gone.
pub fn children(pid: Pid) -> Vec<Pid> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid())).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

pub enum Reaped {
    Child(Pid, ExitStatus),
    AllRunning,
    NoChildren,
}

/// Collects one child that has ended, without waiting.
pub fn reap() -> Reaped {
    match rustix::process::wait(WaitOptions::NOHANG) {
        Ok(Some((pid, status))) => Reaped::Child(pid, ExitStatus::from_raw(status.as_raw())),
        Err(Errno::CHILD) => Reaped::NoChildren,
        Ok(None) | Err(_) => Reaped::AllRunning,
    }
}

/// Sets the soft limit on open descriptors, by default to the hard limit, and returns the old one.
pub fn set_descriptor_limit(soft: Option<u64>) -> io::Result<Option<u64>> {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: soft.or(maximum), maximum })?;
    Ok(current)
}
