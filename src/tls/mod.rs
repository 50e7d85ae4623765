//! TLS toward clients, and the three sources of its certificates.

mod acme;
mod certificate;
mod files;
mod local_ca;
mod server;
mod sources;

pub use files::expiry_of;
pub use local_ca::LocalCa;
pub use server::{TlsFolders, TlsServer};
