//! System calls that have no safe wrapper elsewhere. The only `unsafe` in the project.
#![allow(unsafe_code)]

pub mod process;
pub mod signals;
pub mod sockets;
