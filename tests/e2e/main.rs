//! The real binary, with real child processes, on loopback.
#![allow(clippy::unwrap_used)]

mod acme;
mod addressing;
mod builds;
mod cold_start;
mod commands;
mod containment;
mod cron;
mod data;
mod deploys;
mod developing;
mod gates;
mod handlers;
mod harness;
mod health;
mod http;
mod http2;
mod lifecycle;
mod limits;
mod listeners;
mod loadgen;
mod origins;
mod processes;
mod queues;
mod real_apps;
mod real_clients;
mod reloads;
mod reuse;
mod scaler;
mod scaling;
mod shutdown;
mod splits;
mod standby;
mod tls;
mod uploads;
mod websockets;
