//! Calls on files that the standard library lacks.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FallocateFlags, Mode, OFlags, ResolveFlags};

/// The length in bytes of the longest path that the kernel takes.
pub const LONGEST_PATH: usize = libc::PATH_MAX as usize;

/// Opens a file for reading, and fails if any part of its path is a link. It does not wait for a named pipe's writer.
pub fn open_without_links(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(fs::openat2(fs::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
}

/// Reads up to `most` bytes into a new buffer, without clearing that first.
pub fn read_piece(file: impl AsFd, offset: u64, most: usize) -> io::Result<Vec<u8>> {
    let mut piece = Vec::with_capacity(most);
    rustix::io::pread(file, rustix::buffer::spare_capacity(&mut piece), offset)?;
    piece.truncate(most);
    Ok(piece)
}

/// Sends up to `most` bytes of a file without copying them, and advances `offset` past them.
pub fn send_to_socket(file: impl AsFd, socket: impl AsFd, offset: &mut u64, most: usize) -> io::Result<usize> {
    Ok(fs::sendfile(socket, file, Some(offset), most)?)
}

/// The room that is left, for a user other than root, on the disk that holds this file.
pub fn free_bytes_beside(file: &File) -> io::Result<u64> {
    let disk = fs::fstatvfs(file)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Gives a range of a file back to the disk. The file keeps its length.
pub fn punch_hole(file: &File, offset: u64, length: u64) -> io::Result<()> {
    Ok(fs::fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length)?)
}

/// Waits until all that was written to this file's file system is on the disk.
pub fn sync_file_system(file: &File) -> io::Result<()> {
    Ok(fs::syncfs(file)?)
}

/// Whether this process's standard output or standard error goes to this file.
pub fn takes_own_output(file: &Metadata) -> bool {
    let goes_there = |stream: BorrowedFd<'_>| {
        fs::fstat(stream).is_ok_and(|stream| stream.st_dev == file.dev() && stream.st_ino == file.ino())
    };
    goes_there(io::stdout().as_fd()) || goes_there(io::stderr().as_fd())
}

/// A short path by which this process reaches an open file or folder, whatever becomes of its name.
pub fn path_for_self(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// A path by which other processes reach a file for as long as this one has it open.
pub fn path_for_others(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}
