//! The real binary, with real child processes, on loopback.
#![allow(clippy::unwrap_used)]

mod addressing;
mod cold_start;
mod commands;
mod containment;
mod harness;
mod health;
mod http;
mod lifecycle;
mod listeners;
mod loadgen;
mod processes;
mod queues;
mod real_apps;
mod reuse;
mod scaling;
mod shutdown;
mod standby;
