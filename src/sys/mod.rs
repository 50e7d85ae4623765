//! System calls. The only `unsafe` in the project.
#![allow(unsafe_code)]

pub mod lifeline;
pub mod listeners;
pub mod pipes;
pub mod process;
pub mod runtime;
pub mod seccomp;
pub mod signals;
pub mod sockets;
pub mod tcp;
pub mod usage;

/// A field of one of the kernel's structs. Zeros, if the bytes end before it.
fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}
