//! Feeds arrivals to each of the policy's voters, and counts their votes.

use std::time::Duration;

use super::backlog;
use super::gaps::Level;
use super::rate::ArrivalRate;
use super::rhythm::Rhythm;
use super::staffing::Staffing;
use super::tradeoff::{Tradeoff, Vote};
use crate::config::Automatic;
use crate::config::duration::show;
use crate::engine::scaler::bottleneck::AppModel;
use crate::engine::scaler::demand::Demand;
use crate::engine::scaler::policy::Decision;
use crate::engine::{Alarm, StartReason, Time};

/// Arrivals closer together than this are looked at in one batch.
const BATCH: Duration = Duration::from_millis(10);
/// While the rate keeps instances, it is estimated again no sooner than this if no request comes.
const SHORTEST_REVIEW_WAIT: Duration = Duration::from_millis(500);
/// Below this many requests a second, a rate says little, and the gaps alone decide on the first instance.
const THINNEST_RATE: f64 = 0.1;
/// A level with less than this share of a request at stake was not needed.
const LEAST_STAKE: f64 = 0.1;
/// For so many seconds after two requests overlapped, more are thought able to.
const OVERLAP_MEMORY: f64 = 600.0;

/// The arrivals since the last review, and how many requests they found ahead of them.
#[derive(Default)]
struct Batch {
    count: u32,
    total_ahead: u64,
    most_ahead: u32,
}

#[derive(Default)]
pub(in crate::engine::scaler) struct Adaptive {
    batch: Batch,
    last_arrival: Time,
    last_overlap: Option<Time>,
    rate: ArrivalRate,
    staffing: Staffing,
    rhythm: Rhythm,
    /// The history of the first instance, then of the second, and so on.
    levels: Vec<Level>,
    tradeoff: Tradeoff,
    reviewed: Time,
    review_again: Option<Time>,
    by_rate: Vote,
    by_history: Vote,
    /// Whether the version was put to sleep, and no request has come since.
    is_resting: bool,
}

impl Adaptive {
    pub fn note_arrival(&mut self, now: Time, ahead: u32) {
        self.batch.count += 1;
        self.batch.total_ahead += u64::from(ahead);
        self.batch.most_ahead = self.batch.most_ahead.max(ahead);
        self.last_arrival = now;
        self.is_resting = false;
    }

    pub fn rest(&mut self) {
        self.is_resting = true;
    }

    pub fn decide(
        &mut self,
        now: Time,
        settings: &Automatic,
        demand: &Demand<'_>,
        app: AppModel,
        max: u32,
        alarm: &mut Alarm,
    ) -> Decision {
        if demand.waiting > 0 {
            self.is_resting = false;
        }
        // With one instance and a timeout for it, there is nothing to decide.
        if self.is_resting || (max <= 1 && settings.idle_timeout.is_some()) {
            self.batch = Batch::default();
            self.last_arrival = Time::ZERO;
            return Decision::NONE;
        }
        let has_news = self.batch.count > 0 && now - self.reviewed >= BATCH;
        if has_news || self.review_again.is_some_and(|time| now >= time) {
            self.tradeoff = Tradeoff::new(settings, demand, app);
            self.review(now, settings.idle_timeout, max);
        }
        if let Some(review) = self.review_again {
            if settings.idle_timeout.is_some_and(|timeout| alarm.reached(now, self.last_arrival + timeout)) {
                self.by_rate = Vote::default();
                self.by_history = Vote::default();
                self.review_again = None;
            } else {
                alarm.set(review);
            }
        }

        let mut decision = Decision { keep: self.by_rate.keep.max(self.by_history.keep), ..Decision::NONE };
        decision.raise_to(self.by_history.start, StartReason::History);
        decision.raise_to(self.by_rate.start, StartReason::Rate { per_second: self.staffing.rate() });

        let oldest = demand.queues.oldest(None);
        let may_start = match oldest {
            Some(oldest) => alarm.reached(now, oldest.arrived + settings.min_pending_latency),
            None => settings.min_pending_latency.is_zero(),
        };
        if !may_start {
            decision.want = decision.want.min(demand.active);
        } else if let Some(oldest) = oldest
            && demand.active < max
        {
            let rate = if self.by_rate.keep > 1 { self.staffing.rate() } else { 0.0 };
            let count = backlog::to_clear(now, settings, demand, alarm)
                .max(backlog::to_catch_up(demand, &self.tradeoff, rate))
                .max(backlog::by_thawing(demand));
            let reason = StartReason::Waiting { requests: demand.waiting as usize, longest: now - oldest.arrived };
            decision.raise_to(count, reason);
        }
        decision
    }

    pub fn explain(&self, now: Time, settings: &Automatic) -> Vec<String> {
        let time = |seconds| show(Duration::from_secs_f64(seconds));
        let mut lines = vec![format!(
            "The policy would pay {} idle instance-seconds to spare one request a wait; late_request_price sets that.",
            settings.late_request_price
        )];
        if self.by_rate.keep > 0 {
            lines.push(format!(
                "About {:.1} requests a second take {} each. For waits under {}, that is worth {}; \
                 a higher rate would add more.",
                self.staffing.rate(),
                time(self.tradeoff.service_time),
                time(self.tradeoff.patience),
                self.by_rate.keep
            ));
        }
        let count = self.by_history.keep;
        if count > 0
            && let Some(level) = self.levels.get(count as usize - 1)
        {
            lines.push(format!(
                "{count} were last needed {} ago. By past gaps, they will be again soon enough \
                 that keeping them beats a start of {}.",
                show(now - level.last_needed()),
                time(self.tradeoff.startup)
            ));
        }
        lines
    }

    fn review(&mut self, now: Time, idle_timeout: Option<Duration>, max: u32) {
        self.reviewed = now;
        self.learn_from_batch(max);
        let mut next_review = Alarm::default();
        self.by_history = self.vote_by_history(now, idle_timeout, &mut next_review);
        self.by_rate = self.vote_by_rate(now, max);
        if self.by_rate.keep > 0 {
            let silence = now - self.last_arrival;
            next_review.set(now + (silence / 2).max(SHORTEST_REVIEW_WAIT));
        }
        self.review_again = next_review.earliest();
    }

    fn vote_by_history(&mut self, now: Time, idle_timeout: Option<Duration>, alarm: &mut Alarm) -> Vote {
        let for_spell = self.rhythm.vote(now, &self.tradeoff, alarm);
        let mut vote = Vote { start: for_spell, keep: for_spell };
        // An idle timeout that the user wrote decides on the first instance.
        let first = if idle_timeout.is_some() { 1 } else { 0 };
        for (index, level) in self.levels.iter_mut().enumerate().skip(first).rev() {
            let count = index as u32 + 1;
            let worth = level.worth(now, &self.tradeoff, idle_timeout, alarm);
            if worth.keeping {
                vote.keep = vote.keep.max(count);
            }
            if worth.starting {
                vote.start = vote.start.max(count);
                break;
            }
        }
        vote
    }

    fn vote_by_rate(&mut self, now: Time, max: u32) -> Vote {
        // Requests that never overlap, as one client's do not, never wait, whatever their rate.
        let is_recent = |time: Time| now.seconds_since(time) < OVERLAP_MEMORY;
        let second_was_needed = self.levels.get(1).is_some_and(|second| is_recent(second.last_needed()));
        let most = if second_was_needed || self.last_overlap.is_some_and(is_recent) { max } else { 1 };
        let vote = self.staffing.vote(self.rate.estimate(now, self.tradeoff.startup), &self.tradeoff, most);
        if vote.keep == 1 && self.staffing.rate() < THINNEST_RATE { Vote::default() } else { vote }
    }

    /// Tells each level how many of the batch's requests would have been late without it.
    fn learn_from_batch(&mut self, max: u32) {
        let Batch { count, total_ahead, most_ahead } = std::mem::take(&mut self.batch);
        if count == 0 {
            return;
        }
        let time = self.last_arrival;
        let tradeoff = &self.tradeoff;
        if most_ahead > 0 {
            self.last_overlap = Some(time);
        }
        let expected = self.rate.add(time, count, tradeoff.service_time);
        // A queue that built up for want of instances is not demand: had they been there, it would have been served.
        let plausible = expected + expected.sqrt() + 0.5;
        let held = f64::from(tradeoff.held_slots);
        let peak = (f64::from(most_ahead) - held).max(0.0).min(plausible);
        let usual = (total_ahead as f64 / f64::from(count) - held).max(0.0).min(plausible);
        let mut spell = self.rhythm.note_arrival(time, tradeoff);
        for instances in 0..max {
            let mut at_stake = tradeoff.chance_late(peak, instances);
            if count > 1 {
                at_stake += f64::from(count - 1) * tradeoff.chance_late(usual, instances);
            }
            if at_stake < LEAST_STAKE {
                break;
            }
            let index = instances as usize;
            if let Some(spell) = &mut spell {
                spell.add_stake(index, at_stake);
            }
            if index == self.levels.len() {
                self.levels.push(Level::new(time));
            }
            self.levels[index].note_need(time, at_stake, tradeoff);
        }
    }
}
