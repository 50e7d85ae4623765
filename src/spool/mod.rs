//! Bodies that the proxy holds for a while: in memory if they are small, and otherwise on disk, all within one budget.

mod body;
mod disk;
mod space;

pub use body::{MEMORY_BYTES_EACH, Spool, SpoolError};
pub use space::{Reservation, Space};
