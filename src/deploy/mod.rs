//! The versions that a proxy runs for a project, and every change to them.
//!
//! `VersionSet` owns the versions. Each kind of change has a file in `changes`, and is put together from `steps`:
//!
//! 1. **Plan** reads the files and the versions, and changes nothing.
//! 2. **Try** copies, builds and starts instances beside the running ones. Each act leaves its reverse in an `UndoLog`.
//! 3. **Commit** writes to the database, and then publishes a new lineup.
//!
//! So a failure changes nothing, and a proxy that is killed comes back on one side of the commit or the other.

mod canary;
mod changes;
mod context;
mod disk;
mod error;
mod folders;
mod proxy_control;
mod record;
mod service_versions;
mod settings;
mod source;
mod steps;
mod turns;
mod undo;
mod version_set;

pub use changes::command::operate;
pub use changes::delete::delete;
pub use changes::deploy::{Deployment, deploy};
pub use changes::guest::{add_guest, remove_guest};
pub use changes::reload::{reload, reload_edited};
pub use changes::restart::restart;
pub use changes::start::start;
pub use changes::traffic::{TrafficChange, roll_back, split_traffic};
pub use context::DeployContext;
pub use error::ChangeError;
pub use proxy_control::{AddressHold, ApplySettings, ProxyControl};

#[cfg(test)]
mod tests;
