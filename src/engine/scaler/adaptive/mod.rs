//! The default policy. It minimises idle instance-seconds plus a price for each late request.
//!
//! Four things vote, and the highest count wins: the [`rate`] of arrivals, through queueing theory; each level's
//! own history of [`gaps`], for what is bursty; the [`rhythm`] of what comes by the clock; and a [`backlog`].
//!
//! The constants in these files were fitted with `cargo bench --bench scaling`. Cost is flat around each.

mod backlog;
mod gaps;
mod rate;
mod rhythm;

use std::time::Duration;

use super::bottleneck::AppModel;
use super::{Decision, Load};
use crate::config::Automatic;
use crate::config::duration::show;
use crate::engine::{Alarm, StartReason, Time};
use gaps::Level;
use rate::{Rates, Staffing};
use rhythm::Rhythm;

/// A request that waits longer than this for a slot is late.
pub const LATE: Duration = Duration::from_millis(100);
/// Arrivals closer together than this are looked at in one batch.
const BATCH: Duration = Duration::from_millis(10);
/// Below this many requests a second, a rate says little, and the gaps alone decide on the first instance.
const THINNEST_RATE: f64 = 0.1;
/// A level with less than this share of a request at stake was not needed.
const LEAST_STAKE: f64 = 0.1;
/// For so many seconds after two requests overlapped, more are thought able to.
const OVERLAP_MEMORY: f64 = 600.0;

/// The terms of the trade, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Terms {
    price: f64,
    slots: u32,
    startup: f64,
    service: f64,
    patience: f64,
}

impl Terms {
    /// The chance that a request with this many `ahead` is late if there are `instances`: that too few of those ahead end in time.
    fn chance_late(&self, ahead: f64, instances: u32) -> f64 {
        let slots = f64::from(instances * self.slots);
        let endings = slots * self.patience / self.service;
        match instances {
            0 => 1.0,
            _ if ahead < slots => 0.0,
            // The logistic curve stands in for Poisson's distribution.
            _ => 1.0 / (1.0 + (-1.7 * (ahead - slots + 0.5 - endings) / endings.sqrt()).exp()),
        }
    }
}

#[derive(Default)]
struct Batch {
    count: u32,
    total_ahead: u64,
    most_ahead: u32,
    last: Time,
}

#[derive(Default)]
pub(super) struct Adaptive {
    batch: Batch,
    rates: Rates,
    staffing: Staffing,
    rhythm: Rhythm,
    /// Level `k` is the `k`th instance.
    levels: Vec<Level>,
    terms: Terms,
    reviewed: Time,
    review_again: Option<Time>,
    /// What the last review found.
    by_rate: (u32, u32),
    by_history: (u32, u32),
    /// Put to sleep, and no request has come since.
    resting: bool,
}

impl Adaptive {
    pub fn arrived(&mut self, now: Time, ahead: u32) {
        let batch = &mut self.batch;
        *batch = Batch {
            count: batch.count + 1,
            total_ahead: batch.total_ahead + u64::from(ahead),
            most_ahead: batch.most_ahead.max(ahead),
            last: now,
        };
        self.resting = false;
    }

    pub fn rest(&mut self) {
        self.resting = true;
    }

    pub fn decide(
        &mut self,
        now: Time,
        settings: &Automatic,
        load: &Load<'_>,
        app: AppModel,
        max: u32,
        alarm: &mut Alarm,
    ) -> Decision {
        self.resting &= load.waiting == 0;
        // With one instance and a timeout for it, there is nothing to decide.
        if self.resting || (max <= 1 && settings.idle_timeout.is_some()) {
            self.batch = Batch::default();
            return Decision::NONE;
        }
        let has_news = self.batch.count > 0 && now - self.reviewed >= BATCH;
        if has_news || self.review_again.is_some_and(|time| now >= time) {
            self.review(now, settings, load, app, max);
        }
        let is_holding = self.review_again.is_some();
        if is_holding && settings.idle_timeout.is_some_and(|timeout| alarm.reached(now, self.batch.last + timeout)) {
            (self.by_rate, self.by_history, self.review_again) = Default::default();
        }
        self.review_again.into_iter().for_each(|time| alarm.set(time));

        let mut decision = Decision { keep: self.by_rate.1.max(self.by_history.1), ..Decision::NONE };
        decision.raise_to(self.by_history.0, StartReason::History);
        decision.raise_to(self.by_rate.0, StartReason::Rate { per_second: self.staffing.rate() });
        let oldest = load.queues.head(None);
        if !oldest.map_or(settings.min_pending_latency.is_zero(), |oldest| {
            alarm.reached(now, oldest.arrived + settings.min_pending_latency)
        }) {
            decision.want = decision.want.min(load.active);
        } else if let Some(oldest) = oldest.filter(|_| load.active < max) {
            let waiting = StartReason::Waiting { requests: load.waiting as usize, longest: now - oldest.arrived };
            let rate = if self.by_rate.1 > 1 { self.staffing.rate() } else { 0.0 };
            let count =
                backlog::to_clear(now, settings, load, alarm).max(backlog::to_catch_up(load, &self.terms, rate));
            decision.raise_to(count.max(backlog::by_thawing(load)), waiting);
        }
        decision
    }

    fn review(&mut self, now: Time, settings: &Automatic, load: &Load<'_>, app: AppModel, max: u32) {
        let (slots, service) = app.hidden_queue.unwrap_or((load.slots, load.meters.service.unwrap_or(0.0)));
        let patience = settings.max_pending_latency.unwrap_or(LATE).max(settings.min_pending_latency).as_secs_f64();
        let patience = settings
            .target_latency
            .map_or(patience, |target| patience.min((target.as_secs_f64() - service).max(patience / 10.0)));
        let terms = Terms {
            price: settings.late_request_price,
            slots,
            startup: load.meters.startup.unwrap_or(0.0),
            service: service.max(1e-6),
            patience: patience.max(1e-3),
        };
        (self.terms, self.reviewed) = (terms, now);
        self.learn(max);

        let mut next = Alarm::default();
        self.by_history = (0, 0);
        let first = usize::from(settings.idle_timeout.is_some());
        for (index, level) in self.levels.iter_mut().enumerate().skip(first).rev() {
            let (start, keep) = level.vote(now, &terms, settings.idle_timeout, &mut next);
            self.by_history.1 = self.by_history.1.max(u32::from(keep) * (index as u32 + 1));
            if start {
                self.by_history.0 = index as u32 + 1;
                break;
            }
        }
        let ahead_of_spell = self.rhythm.vote(now, &terms, &mut next);
        self.by_history = (self.by_history.0.max(ahead_of_spell), self.by_history.1.max(ahead_of_spell));
        // Requests that never overlap, as one client's do not, never wait, whatever their rate.
        let overlapped =
            self.levels.get(1).is_some_and(|second| now.seconds_since(second.last_needed()) < OVERLAP_MEMORY)
                || self.rates.has_overlap(now);
        self.by_rate =
            self.staffing.for_rate(self.rates.estimate(now, terms.startup), &terms, if overlapped { max } else { 1 });
        if self.by_rate.1 == 1 && self.staffing.rate() < THINNEST_RATE {
            self.by_rate = (0, 0);
        }
        if self.by_rate.1 > 0 {
            next.set(now + ((now - self.batch.last) / 2).max(Duration::from_millis(500)));
        }
        self.review_again = next.earliest();
    }

    /// Tells each level of the batch's requests that would have been late without it.
    fn learn(&mut self, max: u32) {
        let last = self.batch.last;
        let Batch { count, total_ahead, most_ahead, .. } =
            std::mem::replace(&mut self.batch, Batch { last, ..Batch::default() });
        if count == 0 {
            return;
        }
        let expected = self.rates.add(last, count, most_ahead > 0, self.terms.service);
        // A queue that built up for want of instances is not demand: had they been there, it would have been served.
        let plausible = |ahead: f64| ahead.min(expected + expected.sqrt() + 0.5);
        let (peak, usual) = (plausible(most_ahead.into()), plausible(total_ahead as f64 / f64::from(count)));
        let mut spell = self.rhythm.arrived(last, &self.terms);
        for instances in 0..max {
            let at_stake = self.terms.chance_late(peak, instances)
                + if count > 1 { f64::from(count - 1) * self.terms.chance_late(usual, instances) } else { 0.0 };
            if at_stake < LEAST_STAKE {
                break;
            }
            if let Some(stakes) = &mut spell {
                stakes.resize(stakes.len().max(instances as usize + 1), 0.0);
                stakes[instances as usize] += at_stake;
            }
            if self.levels.len() == instances as usize {
                self.levels.push(Level::new(last));
            }
            self.levels[instances as usize].needed(last, at_stake, &self.terms);
        }
    }

    pub fn explain(&self, now: Time, settings: &Automatic) -> Vec<String> {
        let Terms { price, startup, service, patience, .. } =
            Terms { price: settings.late_request_price, ..self.terms };
        let time = |seconds| show(Duration::from_secs_f64(seconds));
        let mut lines = vec![format!(
            "The policy would pay {price} idle instance-seconds to spare one request a wait; late_request_price sets that."
        )];
        if self.by_rate.1 > 0 {
            let (rate, count) = (self.staffing.rate(), self.by_rate.1);
            lines.push(format!(
                "About {rate:.1} requests a second take {} each. For waits under {}, that is worth {count}; a higher rate would add more.",
                time(service),
                time(patience)
            ));
        }
        if let Some(level) = self.by_history.1.checked_sub(1).and_then(|index| self.levels.get(index as usize)) {
            let (count, ago) = (self.by_history.1, show(now - level.last_needed()));
            lines.push(format!("{count} were last needed {ago} ago. By past gaps, they will be again soon enough that keeping them beats a start of {}.", time(startup)));
        }
        lines
    }
}
