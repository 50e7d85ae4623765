//! CPU and memory, of processes and of the machine.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// The number after `name:` in a file such as `/proc/meminfo`.
pub fn field(file: &str, name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok())
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Stat {
    pub user: Duration,
    pub system: Duration,
    /// The CPU of the children that it has reaped.
    pub reaped: Duration,
    pub resident_bytes: u64,
}

/// `None` if the process is gone.
pub fn stat(pid: Pid) -> Option<Stat> {
    let text = std::fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    // The name may hold anything, brackets too. proc_pid_stat(5) numbers the fields after it from 3.
    let fields: Vec<_> = str::from_utf8(text.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace().collect();
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    let time = |field| {
        number(field)
            .map(|ticks| Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
    };
    Some(Stat {
        user: time(14)?,
        system: time(15)?,
        reaped: time(16)? + time(17)?,
        resident_bytes: number(24)? * rustix::param::page_size() as u64,
    })
}

/// Whether it can still run code. A zombie cannot, unless only its first thread has ended.
pub fn is_running(pid: Pid) -> bool {
    let Ok(status) = std::fs::read(format!("/proc/{}/status", pid.as_raw_pid())) else { return false };
    let status = String::from_utf8_lossy(&status);
    !status.contains("\nState:\tZ") || !status.contains("\nThreads:\t1\n")
}

/// Resident memory, with each shared page divided among its users.
pub fn proportional_bytes(pid: Pid) -> Option<u64> {
    field(&format!("/proc/{}/smaps_rollup", pid.as_raw_pid()), "Pss").map(|kilobytes| kilobytes << 10)
}

/// The machine's memory, or our control group's limit if that is lower.
pub fn machine_memory() -> u64 {
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limit = |group: &Path| {
        std::fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join("memory.max")).ok()?.trim().parse().ok()
    };
    let installed = field("/proc/meminfo", "MemTotal").map(|kilobytes| kilobytes << 10);
    Path::new(own).ancestors().filter_map(limit).chain(installed).min().unwrap_or(u64::MAX)
}

/// Asks the kernel to move a process's private, writable memory to swap. Needs `CAP_SYS_NICE`.
pub fn page_out(pid: Pid) -> io::Result<()> {
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", pid.as_raw_pid()))?;
    let ranges = maps.lines().filter_map(|line| {
        let (start, end) = line.split_once(" rw-p ")?.0.split_once('-')?;
        usize::from_str_radix(start, 16).ok().zip(usize::from_str_radix(end, 16).ok())
    });
    for (start, end) in ranges {
        let range = libc::iovec { iov_base: std::ptr::without_provenance_mut(start), iov_len: end - start };
        // SAFETY: the range is the other process's memory, which the kernel only moves; ours is untouched.
        let result = unsafe {
            libc::syscall(libc::SYS_process_madvise, process.as_raw_fd(), &raw const range, 1, libc::MADV_PAGEOUT, 0)
        };
        let error = io::Error::last_os_error();
        // Locked and special mappings are refused one by one, which is no reason to stop.
        if result == -1 && error.kind() == io::ErrorKind::PermissionDenied {
            return Err(error);
        }
    }
    Ok(())
}
