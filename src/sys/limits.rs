//! The limits that the kernel puts on this process. `None` stands for no limit.

use rustix::process::{Resource, getrlimit};

/// How many descriptors this process may have open now.
pub fn descriptors() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// How far this process may raise its limit on descriptors.
pub fn most_descriptors() -> Option<u64> {
    getrlimit(Resource::Nofile).maximum
}

/// How many connections may wait on one listener. It is zero if the kernel does not say.
pub fn listen_backlog() -> u64 {
    let text = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap_or_default();
    text.trim().parse().unwrap_or(0)
}
