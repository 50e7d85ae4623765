//! The kinds of change. Each returns the lines that its operator is to read.

pub(super) mod command;
pub(super) mod delete;
pub(super) mod deploy;
pub(super) mod guest;
mod migration;
pub(super) mod reload;
pub(super) mod restart;
mod restore;
pub(super) mod start;
pub(super) mod traffic;
mod turn_back;
