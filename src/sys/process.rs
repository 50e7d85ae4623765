//! Starting, finding and reaping processes.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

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

/// Every process below this one, parents first.
pub fn descendants(pid: Pid) -> Vec<Pid> {
    let (mut found, mut visited) = (children(pid), 0);
    while let Some(&parent) = found.get(visited) {
        found.extend(children(parent));
        visited += 1;
    }
    found
}

/// Closes what our own parent left open beyond the standard three. Call it before opening anything.
pub fn close_inherited_descriptors() {
    // SAFETY: nothing in this process owns a descriptor above 2 yet.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// Has the command's process take this identity before it runs.
pub fn run_as(command: &mut Command, uid: u32, gid: u32, groups: &[u32]) {
    let groups = groups.to_vec();
    let change = move || {
        // SAFETY: the pointer and length are those of a live vector.
        let failed = unsafe {
            libc::setgroups(groups.len(), groups.as_ptr()) != 0 || libc::setgid(gid) != 0 || libc::setuid(uid) != 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: the closure makes system calls only, and allocates nothing.
    unsafe { command.pre_exec(change) };
}

/// Has the command's process find `descriptor` as number 3. It must stay open until the command is spawned.
pub fn pass_as_fd3(command: &mut Command, descriptor: BorrowedFd<'_>) {
    let raw = descriptor.as_raw_fd();
    let place = move || {
        // SAFETY: this runs in the child, whose own number 3 would be closed by exec in a moment anyway.
        let failed = unsafe { libc::dup2(raw, 3) == -1 || libc::fcntl(3, libc::F_SETFD, 0) == -1 };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: the closure makes system calls only, and allocates nothing.
    unsafe { command.pre_exec(place) };
}
