//! From a request's host and path to its target. Pure.

mod dispatch;
mod handlers;
mod hosts;
mod offer;
mod private_paths;
mod spellings;
mod split;

pub use handlers::{decoded, file_for, is_published, login_for, login_for_app};
pub use hosts::{Client, Router, Standing, Target, public_host};
pub use offer::Offer;
pub use private_paths::PrivatePaths;
pub use split::{Migration, SHARDS, Shard, Shares, Split, SplitBy};
