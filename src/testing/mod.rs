//! What unit tests share.

mod cases;
mod files;
mod launcher;
mod registry;

pub use cases::seeded;
pub use files::{folder, project, service};
pub use launcher::FakeLauncher;
pub use registry::{registry, setup};
