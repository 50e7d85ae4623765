//! The kernel's errors that [`io::ErrorKind`] cannot make or tell apart.

use std::io;

use rustix::io::Errno;

pub fn too_many_links() -> io::Error {
    Errno::LOOP.into()
}

pub fn not_a_folder() -> io::Error {
    Errno::NOTDIR.into()
}

pub fn is_a_folder() -> io::Error {
    Errno::ISDIR.into()
}

/// Whether a call that follows no link has met one.
pub fn met_link(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::LOOP)
}

/// Whether a path leads to nothing that can be opened as a file.
pub fn names_no_file(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::LOOP | Errno::NXIO)
    )
}

pub fn lacks_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Whether there was no descriptor, process or memory to spare, so that the same call may succeed later.
pub fn is_shortage(error: &io::Error) -> bool {
    lacks_descriptors(error)
        || matches!(Errno::from_io_error(error), Some(Errno::AGAIN | Errno::NOMEM | Errno::TOOMANYREFS))
}
