//! The wiring: from a project and its options to a running proxy, and back down.

mod banner;
mod exposed_ports;
mod guests;
mod launchers;
mod options;
mod public_address;
mod run;
mod running_proxy;
mod service_ports;
mod signals;

pub use launchers::refuse_root;
pub use options::{DEFAULT_PORT, Options, ServiceSource};
pub use run::run;
