//! From a request's host and path to its target. Pure.

mod dispatch;
mod handlers;
mod hosts;
mod private_paths;
mod spellings;

pub use handlers::{decoded, file_for, is_published, login_for_app};
pub use hosts::{Client, Router, Standing, Target, public_host};
pub use private_paths::PrivatePaths;
