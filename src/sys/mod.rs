//! System calls. The only `unsafe` in the project.
#![allow(unsafe_code)]

pub mod process;
pub mod signals;
pub mod sockets;
pub mod tcp;
