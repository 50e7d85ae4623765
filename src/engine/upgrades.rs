//! Upgraded connections. The handshake holds a slot; the connection after it holds none, and is activity.

use super::{Engine, InstanceId, Refusal, Slot, SlotOutcome, Time};

impl Engine {
    /// Trades the slot for an upgraded connection, which must be closed with [`Engine::close_upgraded`].
    pub fn upgrade(&mut self, now: Time, slot: Slot, worker: usize) -> Result<InstanceId, Refusal> {
        let (id, has_room) = (slot.instance, self.upgraded() < self.service.limits.max_upgraded_connections);
        if let Some(index) = self.index_of(id).filter(|_| has_room) {
            self.instances[index].upgraded += 1;
        }
        self.release(now, slot, SlotOutcome::Answered, worker);
        if has_room { Ok(id) } else { Err(Refusal::TooManyUpgrades) }
    }

    pub fn close_upgraded(&mut self, now: Time, id: InstanceId) {
        if let Some(index) = self.index_of(id) {
            self.instances[index].upgraded -= 1;
            self.instances[index].last_active = now;
            self.tick(now);
        }
    }

    fn upgraded(&self) -> u32 {
        self.instances.iter().map(|instance| instance.upgraded).sum()
    }
}
