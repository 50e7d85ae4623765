//! The keeper process: starts one app, watches it, and makes sure that nothing of it outlives the instance.

mod ceiling;
mod confinement;
mod entrypoint;
mod folders;
mod meter;
mod search;
mod tree;

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;

use super::job::Job;
use crate::config::Listen;
use crate::launcher::wire::tell;
use crate::launcher::{Ending, ProcessEvent, Signal};
use crate::sys::lifeline::Lifeline;
use crate::sys::process::{become_reaper, set_descriptor_limit};
use crate::sys::signals::ChildSignals;
use crate::upstream::Address;
use ceiling::Ceiling;
use confinement::Findings;
pub(super) use folders::remove_scratch;
use meter::Meter;
use search::Search;
use tree::Tree;

/// The app's standard streams.
pub(super) struct StandardStreams {
    pub errors: OwnedFd,
    /// With none, it goes with the errors.
    pub output: Option<OwnedFd>,
    pub input: Option<OwnedFd>,
}

pub(super) fn run(control: UnixStream, streams: StandardStreams) {
    let ending = keep(&control, streams).unwrap_or_else(Ending::from);
    tell(&control, &ProcessEvent::Ended(ending));
}

fn keep(control: &UnixStream, StandardStreams { errors, output, input }: StandardStreams) -> io::Result<Ending> {
    become_reaper(c"iw-keeper")?;
    // The spawner's requests came this way. Holding the socket would hide its death from the proxy.
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let mut orders = BufReader::new(control);
    let job: Job = receive(&mut orders).ok_or(io::ErrorKind::UnexpectedEof)?;
    set_descriptor_limit(job.descriptor_limit)?;
    job.mark.apply();
    let mut scratch = folders::prepare(&job)?;
    let lifeline = Lifeline::new()?;
    let inherited = (job.listen == Listen::Inherited).then(|| listen_for_app(job.port)).transpose()?;
    let findings = Arc::<Findings>::default();
    let release_confinement = confinement::begin(&job, control, &findings)?;

    // Never written and never closed: dev servers exit at the end of their input.
    let (silence, _held_open) = io::pipe()?;
    let streams = [input.unwrap_or(silence.into()), output.map_or_else(|| errors.try_clone(), Ok)?, errors];
    let app = entrypoint::spawn(&job, streams, inherited.as_ref().map(|(socket, _)| socket))?;
    let attached = lifeline.attach(app);
    let mut tree = Tree::new(app);
    tell(control, &ProcessEvent::Spawned { pid: Some(app.as_raw_pid().unsigned_abs()) });
    release_confinement();
    if let Some((_, address)) = inherited {
        findings.announce(control, Address::Tcp(address));
    }

    let keeper = Keeper {
        search: Search::new(&job, &findings, scratch.as_mut()),
        ceiling: job.memory_limit.map(Ceiling::above),
        meter: Meter::new(job.sample_interval),
        job: &job,
        control,
        findings: &findings,
    };
    let supervised = attached.and_then(|()| keeper.supervise(&mut tree, orders));
    let ending = tree.kill();
    supervised.map(|()| ending)
}

fn listen_for_app(port: u16) -> io::Result<(OwnedFd, SocketAddr)> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let socket = crate::sys::tcp::socket(address)?;
    socket.set_nonblocking(false)?;
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    Ok((socket.into(), address))
}

struct Keeper<'a> {
    job: &'a Job,
    control: &'a UnixStream,
    findings: &'a Findings,
    search: Search<'a>,
    meter: Meter,
    ceiling: Option<Ceiling>,
}

impl Keeper<'_> {
    /// Returns when it is time to kill whatever is left.
    fn supervise(mut self, tree: &mut Tree, mut orders: BufReader<&UnixStream>) -> io::Result<()> {
        let child_ended = ChildSignals::watch()?;
        loop {
            if orders.buffer().is_empty() {
                child_ended.clear();
                if !tree.tend() {
                    return Ok(());
                }
                let next = if tree.is_running() { Some(self.look()?) } else { None };
                let next_ceiling = if tree.is_frozen() { None } else { self.enforce_ceiling()? };
                let next = next.into_iter().chain(next_ceiling).min();
                let wait =
                    next.and_then(|next| Timespec::try_from(next.saturating_duration_since(Instant::now())).ok());
                let mut sources = [PollFd::new(self.control, PollFlags::IN), PollFd::new(&child_ended, PollFlags::IN)];
                rustix::io::retry_on_intr(|| poll(&mut sources, wait.as_ref()))?;
                if sources[0].revents().is_empty() {
                    continue;
                }
            }
            match receive(&mut orders) {
                Some(Signal::Probe) => self.search.restart(),
                Some(Signal::Freeze) => self.freeze(tree),
                Some(Signal::Thaw) => {
                    tree.thaw();
                    self.meter.resume();
                }
                Some(Signal::Interrupt) if tree.interrupt() => {}
                Some(Signal::Terminate) => tree.terminate(),
                Some(Signal::Interrupt | Signal::Kill) | None => return Ok(()),
            }
        }
    }

    /// Does what is due, and returns when to come back.
    fn look(&mut self) -> io::Result<Instant> {
        if let Some(usage) = self.meter.sample_if_due() {
            tell(self.control, &ProcessEvent::Measured(usage));
        }
        let search_again = if self.findings.is_announced() || self.job.listen == Listen::Nothing {
            None
        } else {
            Some(self.search.look(self.control)?)
        };
        Ok(search_again.map_or(self.meter.due(), |time| time.min(self.meter.due())))
    }

    /// Returns when to come back, or the error that ends an app that is far over its memory limit.
    fn enforce_ceiling(&mut self) -> io::Result<Option<Instant>> {
        let Some(ceiling) = &mut self.ceiling else { return Ok(None) };
        let Some(usage) = ceiling.breach(&mut self.meter) else { return Ok(Some(ceiling.due())) };
        tell(self.control, &ProcessEvent::Measured(usage));
        Err(io::Error::other(ceiling.explain(usage)))
    }

    fn freeze(&mut self, tree: &mut Tree) {
        tree.freeze();
        if self.job.page_out
            && let Err(error) = tree.page_out()
        {
            tell(self.control, &ProcessEvent::Notice(format!("standby_page_out has no effect: {error}")));
        }
        tell(self.control, &ProcessEvent::Measured(crate::engine::Usage { cpu: 0.0, ..self.meter.sample() }));
        tell(self.control, &ProcessEvent::Frozen);
    }
}

/// `None` once the proxy is gone.
fn receive<T: DeserializeOwned>(orders: &mut impl BufRead) -> Option<T> {
    let mut line = String::new();
    orders.read_line(&mut line).ok()?;
    serde_json::from_str(&line).ok()
}
