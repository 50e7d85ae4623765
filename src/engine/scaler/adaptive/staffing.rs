//! The count that is cheapest for a rate of arrivals, if they come at random.

use super::tradeoff::{Tradeoff, Vote};

/// An instance is started when it is worth this many times its cost, and kept while it is worth it at all.
const WORTH_STARTING: f64 = 1.5;
/// Each second of start-up time moves both thresholds apart by this much.
const RELUCTANCE: f64 = 0.2;

/// The last vote and what it was worked out for. It stands until one of those has moved by a hundredth.
#[derive(Default)]
pub(super) struct Staffing {
    rate: f64,
    tradeoff: Tradeoff,
    max: u32,
    vote: Vote,
}

impl Staffing {
    pub fn rate(&self) -> f64 {
        self.rate
    }

    pub fn vote(&mut self, rate: f64, tradeoff: &Tradeoff, max: u32) -> Vote {
        let is_near = |new: f64, old: f64| (new - old).abs() <= 0.01 * new;
        let still_stands = is_near(rate, self.rate)
            && is_near(tradeoff.service_time, self.tradeoff.service_time)
            && tradeoff.slots == self.tradeoff.slots
            && tradeoff.held_slots == self.tradeoff.held_slots
            && max == self.max;
        if !still_stands {
            *self = Self { rate, tradeoff: *tradeoff, max, vote: cheapest(rate, tradeoff, max) };
        }
        self.vote
    }
}

/// An instance pays while the lateness that it saves each second, at the price, is worth more than that second.
fn cheapest(rate: f64, tradeoff: &Tradeoff, max: u32) -> Vote {
    let load = rate * tradeoff.service_time;
    let slots_each = f64::from(tradeoff.slots);
    let reluctance = RELUCTANCE * tradeoff.startup;
    let mut vote = Vote::default();
    let mut blocking = 1.0;
    let mut late_with_one_fewer = 1.0;
    for instances in 1..=max {
        // Erlang's B formula gives the chance that all slots are busy, by a recursion over the slots.
        for slot in tradeoff.usable_slots(instances - 1) + 1..=tradeoff.usable_slots(instances) {
            blocking = load * blocking / (f64::from(slot) + load * blocking);
            if blocking < 1e-12 {
                blocking = 0.0;
                break;
            }
        }
        let slots = f64::from(tradeoff.usable_slots(instances));
        let late = if slots <= load {
            1.0
        } else {
            // Erlang's C formula gives the chance of waiting at all.
            let waits = slots * blocking / (slots - load * (1.0 - blocking));
            waits * (-(slots - load) * tradeoff.patience / tradeoff.service_time).exp()
        };
        let worth = tradeoff.price * rate * (late_with_one_fewer - late);
        // An instance that the load fills is never idle, and so costs nothing.
        let is_busy = f64::from(tradeoff.usable_slots(instances - 1)) < load - 0.5;
        if is_busy || worth > WORTH_STARTING + reluctance {
            vote.start = instances;
        }
        if is_busy || worth * (1.0 + reluctance) > 1.0 {
            vote.keep = instances;
        } else if slots > load + slots_each {
            break;
        }
        late_with_one_fewer = late;
    }
    vote
}
