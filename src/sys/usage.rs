//! CPU and memory, of processes and of the machine.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use procfs::WithCurrentSystemInfo;
use procfs::process::{MMPermissions, Process};
use rustix::process::{PidfdFlags, pidfd_open};

use super::process::Pid;

/// The number after `name:` in a file such as `/proc/meminfo`.
///
/// The `procfs` crate parses all of such a file, and fails if a kernel lacks any line that it expects.
pub fn field(file: &str, name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// What one process has used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stat {
    pub user: Duration,
    pub system: Duration,
    /// The CPU of the children that it has reaped.
    pub reaped: Duration,
    pub resident_bytes: u64,
}

/// Returns `None` if the process is gone.
pub fn stat(pid: Pid) -> Option<Stat> {
    let stat = Process::new(pid.as_raw_pid()).ok()?.stat().ok()?;
    let time = |ticks: u64| Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64);
    Some(Stat {
        user: time(stat.utime),
        system: time(stat.stime),
        reaped: time((stat.cutime + stat.cstime).unsigned_abs()),
        resident_bytes: stat.rss_bytes().get(),
    })
}

/// Whether one of the process's threads is on a CPU, or is waiting for one.
pub fn wants_cpu(pid: Pid) -> bool {
    let Ok(threads) = Process::new(pid.as_raw_pid()).and_then(|process| process.tasks()) else { return false };
    threads.flatten().any(|thread| thread.stat().is_ok_and(|stat| stat.state == 'R'))
}

/// Whether a process can still run code. A zombie cannot, unless only its first thread has ended.
pub fn is_running(pid: Pid) -> bool {
    let stat = Process::new(pid.as_raw_pid()).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1)
}

/// Resident memory, with each shared page divided among its users.
pub fn proportional_bytes(pid: Pid) -> Option<u64> {
    field(&format!("/proc/{}/smaps_rollup", pid.as_raw_pid()), "Pss").map(|kilobytes| kilobytes << 10)
}

/// The machine's memory, or our control group's limit if that is lower.
pub fn machine_memory() -> u64 {
    let installed = field("/proc/meminfo", "MemTotal").map(|kilobytes| kilobytes << 10);
    let own_group = own_control_group().unwrap_or_default();
    let limits = Path::new(&own_group).ancestors().filter_map(memory_limit_of);
    limits.chain(installed).min().unwrap_or(u64::MAX)
}

/// Our group's path in the unified hierarchy, whose number is 0.
fn own_control_group() -> Option<String> {
    let groups = Process::myself().ok()?.cgroups().ok()?;
    groups.into_iter().find(|group| group.hierarchy == 0).map(|group| group.pathname)
}

fn memory_limit_of(group: &Path) -> Option<u64> {
    let file = format!("/sys/fs/cgroup/{}/memory.max", group.display());
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}

pub fn lacks_swap() -> bool {
    field("/proc/meminfo", "SwapTotal") == Some(0)
}

/// Asks the kernel to move a process's private, writable memory to swap. Needs `CAP_SYS_NICE`.
pub fn page_out(pid: Pid) -> io::Result<()> {
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    let maps = Process::new(pid.as_raw_pid()).and_then(|process| process.maps()).map_err(io::Error::other)?;
    let private_data = MMPermissions::READ | MMPermissions::WRITE | MMPermissions::PRIVATE;
    for map in maps.iter().filter(|map| map.perms == private_data) {
        let (start, end) = map.address;
        let range =
            libc::iovec { iov_base: std::ptr::without_provenance_mut(start as usize), iov_len: (end - start) as usize };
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
