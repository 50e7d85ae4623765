//! A slot as a guard, and the wait for one.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::pool::{Link, PoolState};
use super::{ClientId, Pool};
use crate::engine::{Admission, Arrival, InstanceId, Outcome, Refusal, Report, Slot, Ticket, Time};
use crate::telemetry::{InstanceLog, Kind, Phases};
use crate::upstream::{Address, Connection};

/// One try at getting a request to an instance.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub arrival: Arrival,
    /// Whether the request may be sent again if a kept-alive connection turns out to be closed.
    pub repeatable: bool,
    /// The client that the connection is to belong to. With none, it is shared.
    pub client: Option<ClientId>,
}

/// Holds a slot until it is finished or dropped.
pub struct Lease {
    pool: Arc<Pool>,
    slot: Option<Slot>,
    worker: usize,
    client: Option<ClientId>,
    /// Whether another client may have the connection afterwards.
    pub may_share_connection: bool,
    /// Where to connect, if no connection came with the slot. `None` also if the instance has gone meanwhile.
    pub address: Option<Address>,
    /// A kept-alive connection that came with the slot.
    pub connection: Option<Connection>,
    /// The instance's name.
    pub instance: u32,
    pub arrived: Time,
    pub granted: Instant,
    /// Only where the request is the instance's first, or waited for its start.
    cold: Option<Box<Cold>>,
}

struct Cold {
    waited: Option<Phases>,
    log_as_first: Option<Arc<InstanceLog>>,
}

/// Holds a place in a queue. Dropping it gives up the place, or the slot that has just come.
pub struct Place<'a> {
    pool: &'a Arc<Pool>,
    attempt: Attempt,
    ticket: Option<Ticket>,
    answer: oneshot::Receiver<Result<Slot, Refusal>>,
}

pub enum Entrance<'a> {
    Now(Lease),
    Later(Place<'a>),
}

impl Pool {
    pub fn enter<'a>(self: &'a Arc<Self>, attempt: Attempt, request: &dyn Display) -> Result<Entrance<'a>, Refusal> {
        self.update_for(Some(request), |state, now| match state.engine.admit(now, attempt.arrival) {
            Admission::Granted(slot) => Ok(Entrance::Now(self.lease(state, now, slot, attempt))),
            Admission::Refused(refusal) => Err(refusal),
            Admission::Queued(ticket) => {
                let (waiter, answer) = oneshot::channel();
                state.waiters.insert(ticket, waiter);
                Ok(Entrance::Later(Place { pool: self, attempt, ticket: Some(ticket), answer }))
            }
        })
    }

    fn lease(self: &Arc<Self>, state: &mut PoolState, now: Time, slot: Slot, attempt: Attempt) -> Lease {
        let worker = attempt.arrival.worker;
        let mut link = state.links.get_mut(&slot.instance);
        let cold = link.as_mut().and_then(|link| {
            let log_as_first = (!std::mem::replace(&mut link.first_is_taken, true)).then(|| link.log.clone());
            let waited = link.milestones.phases(slot.arrived, now);
            (waited.is_some() || log_as_first.is_some()).then(|| Box::new(Cold { waited, log_as_first }))
        });
        let connection = link.as_mut().and_then(|link| {
            let idle = link.idle.as_mut()?;
            let own = attempt.client.and_then(|client| idle.take_of(client));
            own.or_else(|| idle.take(now, worker, attempt.repeatable))
        });
        if connection.is_none() {
            state.limit_connections(slot.instance, self.service.slots);
        }
        let link = state.links.get(&slot.instance);
        Lease {
            client: attempt.client,
            may_share_connection: true,
            pool: self.clone(),
            worker,
            instance: link.as_ref().map_or(0, |link| link.name),
            address: link.filter(|_| connection.is_none()).and_then(|link| link.address.clone()),
            connection,
            arrived: slot.arrived,
            granted: self.instant(now),
            slot: Some(slot),
            cold,
        }
    }
}

impl Place<'_> {
    pub async fn wait(mut self) -> Result<Lease, Refusal> {
        let answer = (&mut self.answer).await;
        self.ticket = None;
        let slot = answer.unwrap_or(Err(Refusal::Stopped))?;
        Ok(self.pool.update(|state, now| self.pool.lease(state, now, slot, self.attempt)))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        self.pool.update(|state, now| {
            if state.waiters.remove(&ticket).is_some() {
                state.engine.cancel(now, ticket);
            } else if let Ok(Ok(slot)) = self.answer.try_recv() {
                state.engine.release(now, slot, Outcome::Abandoned, self.attempt.arrival.worker);
            }
        });
    }
}

impl Lease {
    /// How long the request waited for it.
    pub fn wait(&self) -> Duration {
        self.slot.as_ref().map_or(Duration::ZERO, |slot| slot.granted - slot.arrived)
    }

    /// The start or the thaw that the request waited for, if it did.
    pub fn awaited_start(&self) -> Option<Phases> {
        self.cold.as_ref()?.waited
    }

    /// Notes that the response head has come. Returns the phases of the start that the request waited for, if it did.
    pub fn response_began(&mut self) -> Option<Phases> {
        let Cold { waited, log_as_first } = *self.cold.take()?;
        let app = Some(self.granted.elapsed());
        if let Some(log) = log_as_first {
            let phases = Phases { app, ..waited.unwrap_or_default() };
            self.pool
                .context
                .control
                .spawn(async move { log.timed_event(Kind::FirstResponse, "first response", &phases) });
        }
        waited.map(|phases| Phases { app, ..phases })
    }

    /// Closes the connection that came with the slot, which a worker's event loop watches.
    pub(super) fn address_for_own_connection(&mut self) -> Option<Address> {
        self.connection = None;
        self.pool.state.lock().links.get(&self.slot.as_ref()?.instance)?.address.clone()
    }

    /// If its instance is on another machine, every instance there leaves rotation until it is heard from.
    pub fn doubt_machine(&self) -> bool {
        let machine = |link: &Link| link.address.as_ref()?.other_machine();
        self.pool.update(|state, now| {
            let own = self.slot.as_ref().and_then(|slot| machine(state.links.get(&slot.instance)?));
            for (id, _) in state.links.iter().filter(|(_, link)| own.is_some() && machine(link) == own) {
                state.engine.report(now, *id, Report::InDoubt);
            }
            own.is_some()
        })
    }

    /// Frees the slot, and counts an upgraded connection in its place.
    pub fn upgrade(mut self) -> Result<Upgraded, Refusal> {
        let slot = self.slot.take().ok_or(Refusal::Stopped)?;
        let instance = self.pool.update(|state, now| state.engine.upgrade(now, slot, self.worker))?;
        Ok(Upgraded { pool: self.pool.clone(), instance })
    }

    /// Frees the slot. The connection goes back in the same step, so the next holder finds it.
    pub fn finish(&mut self, outcome: Outcome, reusable: Option<Connection>) {
        let Some(slot) = self.slot.take() else { return };
        self.pool.update(|state, now| {
            if let Some(connection) = reusable
                && let Some(idle) = state.links.get_mut(&slot.instance).and_then(|link| link.idle.as_mut())
            {
                match self.client {
                    Some(client) => idle.park_for(client, connection),
                    None if self.may_share_connection => idle.park(now, connection),
                    None => drop(connection),
                }
                let expiry = idle.next_expiry();
                self.pool.wake_by(state, expiry);
            }
            if matches!(outcome, Outcome::Answered | Outcome::ServerError | Outcome::TimedOut) {
                state.figures.answered(now, &slot);
            }
            state.engine.release(now, slot, outcome, self.worker);
        });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.finish(Outcome::Abandoned, None);
    }
}

/// Keeps an instance awake until dropped.
pub struct Upgraded {
    pool: Arc<Pool>,
    instance: InstanceId,
}

impl Drop for Upgraded {
    fn drop(&mut self) {
        self.pool.update(|state, now| state.engine.close_upgraded(now, self.instance));
    }
}
