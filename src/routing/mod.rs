//! From a request's host and path to its target. Pure.

mod hosts;
mod private_paths;

pub use hosts::{Client, Router, Standing, Target, public_host};
pub use private_paths::PrivatePaths;
