//! `idlewake exec`: the proxy runs a command in a version's environment, on this process's streams.

mod command;
mod quoting;
mod terminal;

pub use command::{ExecArgs, run};
