//! Pipes for `splice`, which moves a body from one socket to another without copying it.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

const PIPE_BYTES: usize = 1 << 20;
/// The most pipes that one thread has. Each takes two descriptors, and counts against `pipe-user-pages-soft`.
const MOST_PIPES: usize = 4;

thread_local! {
    static STOCK: RefCell<PipeStock> = const { RefCell::new(PipeStock { spare: Vec::new(), open: 0 }) };
}

struct PipeEnds {
    outlet: OwnedFd,
    inlet: OwnedFd,
}

/// One thread's pipes.
struct PipeStock {
    spare: Vec<PipeEnds>,
    /// How many pipes the thread has, spare or in use.
    open: usize,
}

impl PipeStock {
    fn take(&mut self) -> Option<PipeEnds> {
        if let Some(ends) = self.spare.pop() {
            return Some(ends);
        }
        if self.open >= MOST_PIPES {
            return None;
        }
        let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        fcntl_setpipe_size(&inlet, PIPE_BYTES).ok()?;
        self.open += 1;
        Some(PipeEnds { outlet, inlet })
    }
}

/// A pipe on loan from this thread's stock. Hold it only while it has bytes in it.
pub struct Pipe {
    /// Only `drop` takes these out.
    ends: Option<PipeEnds>,
    held: usize,
    /// A pipe must go back to the stock of the thread that took it.
    _local: std::marker::PhantomData<*const ()>,
}

impl Pipe {
    /// Returns `None` if all pipes are in use, or no large one can be had. Then the caller copies.
    pub fn take() -> Option<Self> {
        let ends = STOCK.with_borrow_mut(PipeStock::take)?;
        Some(Self { ends: Some(ends), held: 0, _local: std::marker::PhantomData })
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Call it only when the pipe is empty, so that `WouldBlock` is the socket's.
    pub fn fill(&mut self, socket: impl AsFd, most: u64) -> io::Result<usize> {
        let PipeEnds { inlet, .. } = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        self.held = splice(socket, None, inlet, None, most.min(PIPE_BYTES as u64) as usize, SpliceFlags::NONBLOCK)?;
        Ok(self.held)
    }

    pub fn drain(&mut self, socket: impl AsFd) -> io::Result<usize> {
        let PipeEnds { outlet, .. } = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        let count = splice(outlet, None, socket, None, self.held, SpliceFlags::NONBLOCK)?;
        self.held -= count;
        Ok(count)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let Some(ends) = self.ends.take() else { return };
        let _ = STOCK.try_with(|stock| {
            let mut stock = stock.borrow_mut();
            if self.is_empty() {
                stock.spare.push(ends);
            } else {
                // A pipe that still holds one client's bytes must never serve another, so it is closed.
                stock.open -= 1;
            }
        });
    }
}
