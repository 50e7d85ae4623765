//! Pipes for `splice`, which moves a body from one socket to another without copying it.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

const PIPE_BYTES: usize = 1 << 20;
/// For each thread. Each takes two descriptors, and its size counts against the user's `pipe-user-pages-soft`.
const MOST_PIPES: usize = 4;

thread_local! {
    /// The empty ones, and how many there are in all.
    static STOCK: RefCell<(Vec<(OwnedFd, OwnedFd)>, usize)> = const { RefCell::new((Vec::new(), 0)) };
}

/// Hold it only while it has bytes in it.
pub struct Pipe {
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
    /// Its stock is its thread's.
    _local: std::marker::PhantomData<*const ()>,
}

impl Pipe {
    /// `None` if all are in use, or no large one can be had. Then the caller copies.
    pub fn take() -> Option<Self> {
        let ends = STOCK.with_borrow_mut(|(empty, count)| {
            empty.pop().or_else(|| {
                let ends = (*count < MOST_PIPES).then(|| pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK))?.ok()?;
                fcntl_setpipe_size(&ends.1, PIPE_BYTES).ok()?;
                *count += 1;
                Some(ends)
            })
        })?;
        Some(Self { ends: Some(ends), held: 0, _local: std::marker::PhantomData })
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Call it only when it is empty, so that `WouldBlock` is the socket's.
    pub fn fill(&mut self, socket: impl AsFd, most: u64) -> io::Result<usize> {
        let (_, inlet) = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        self.held = splice(socket, None, inlet, None, most.min(PIPE_BYTES as u64) as usize, SpliceFlags::NONBLOCK)?;
        Ok(self.held)
    }

    pub fn drain(&mut self, socket: impl AsFd) -> io::Result<usize> {
        let (outlet, _) = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        let count = splice(outlet, None, socket, None, self.held, SpliceFlags::NONBLOCK)?;
        self.held -= count;
        Ok(count)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        // One that still holds one client's bytes must never serve another.
        let ends = self.ends.take().filter(|_| self.is_empty());
        let _ = STOCK.try_with(|stock| {
            let (empty, count) = &mut *stock.borrow_mut();
            *count -= usize::from(ends.is_none());
            empty.extend(ends);
        });
    }
}
