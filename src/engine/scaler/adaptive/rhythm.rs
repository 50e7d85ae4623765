//! Traffic that comes by the clock, as from a scheduled job: spells of it that begin a period apart.
//!
//! Gaps cannot see this sharply, as a spell's length varies more than its start does.

use std::collections::VecDeque;
use std::time::Duration;

use super::tradeoff::Tradeoff;
use crate::engine::{Alarm, Time};

/// A silence of this many seconds ends a spell.
const SILENCE: f64 = 20.0;
const REMEMBERED: usize = 24;
/// How far from its beat a spell may begin, as a share of the period.
const TOLERANCE: f64 = 0.035;
const MOST_BEATS: usize = 8;
/// The odds, before any evidence, that spells have a rhythm.
const PRIOR_ODDS: f64 = 0.1;
/// The least that a beat may be off, as a share of the period.
const JITTER: f64 = 0.002;

/// A stretch of traffic between two silences. Times here are seconds of the engine's clock.
pub(super) struct Spell {
    began: f64,
    /// For each level, the requests at the spell's beginning that would have been late without it.
    at_stake: Vec<f64>,
}

impl Spell {
    pub fn add_stake(&mut self, level: usize, requests: f64) {
        if self.at_stake.len() <= level {
            self.at_stake.resize(level + 1, 0.0);
        }
        self.at_stake[level] += requests;
    }
}

/// When a spell is expected to begin, and how many instances are worth having ready for it.
#[derive(Clone, Copy, Debug)]
struct Expectation {
    from: f64,
    until: f64,
    instances: u32,
}

/// Spells that began one period apart, and when the next would begin.
struct Series<'a> {
    /// The newest comes first.
    beats: Vec<&'a Spell>,
    from: f64,
    until: f64,
    /// How likely it is that so many spells fell in step by chance.
    chance: f64,
}

#[derive(Default)]
pub(super) struct Rhythm {
    spells: VecDeque<Spell>,
    last_arrival: Option<f64>,
    /// The earliest comes first. It is `None` while the newest spell is still beginning.
    expected: Option<Vec<Expectation>>,
    /// How many instances were started ahead of the newest spell.
    warmed: u32,
}

impl Rhythm {
    /// Returns the spell, if the request is part of its beginning.
    pub fn note_arrival(&mut self, now: Time, tradeoff: &Tradeoff) -> Option<&mut Spell> {
        let now = now.seconds_since(Time::ZERO);
        if self.last_arrival.is_none_or(|last| now - last > SILENCE) {
            self.begin_spell(now);
        }
        self.last_arrival = Some(now);
        self.spells.back_mut().filter(|spell| now - spell.began <= beginning(tradeoff))
    }

    /// How many instances to have now for a spell that is due or has just begun.
    pub fn vote(&mut self, now: Time, tradeoff: &Tradeoff, alarm: &mut Alarm) -> u32 {
        let mut reached = |seconds: f64| alarm.reached(now, Time::ZERO + Duration::from_secs_f64(seconds.max(0.0)));
        let Some(newest) = self.spells.back() else { return 0 };
        if self.expected.is_none() && !reached(newest.began + beginning(tradeoff)) {
            return self.warmed;
        }
        let expected = self.expected.get_or_insert_with(|| expectations(&self.spells, tradeoff));
        let Some(next) = expected.iter().find(|expected| !reached(expected.until)) else { return 0 };
        if reached(next.from - tradeoff.startup * 1.1) { next.instances } else { 0 }
    }

    fn begin_spell(&mut self, now: f64) {
        let expected = self.expected.take().unwrap_or_default();
        let foreseen = expected.iter().find(|expected| (expected.from..expected.until).contains(&now));
        self.warmed = foreseen.map_or(0, |expected| expected.instances);
        if self.spells.len() == REMEMBERED {
            self.spells.pop_front();
        }
        self.spells.push_back(Spell { began: now, at_stake: Vec::new() });
    }
}

/// For how long a spell's requests are at stake: until instances started for them would have caught up.
fn beginning(tradeoff: &Tradeoff) -> f64 {
    tradeoff.startup * 1.5 + 0.5
}

/// Each of the last four spells may belong to a series of its own.
fn expectations(spells: &VecDeque<Spell>, tradeoff: &Tradeoff) -> Vec<Expectation> {
    let newest = spells.len() - 1;
    let mut expected: Vec<_> =
        (newest.saturating_sub(3)..=newest).filter_map(|last| next_beat(spells, last, tradeoff)).collect();
    expected.retain(|expected| expected.from > spells[newest].began + SILENCE / 2.0);
    expected.sort_by(|a, b| a.from.total_cmp(&b.from));
    expected
}

/// The next beat of the best series that ends with the spell at `last`, if it is worth being ready for.
fn next_beat(spells: &VecDeque<Spell>, last: usize, tradeoff: &Tradeoff) -> Option<Expectation> {
    let candidates = (0..last).filter_map(|before| series(spells, before, last));
    let Series { beats, from, until, chance } = candidates.min_by(|a, b| a.chance.total_cmp(&b.chance))?;
    let belief = PRIOR_ODDS / (PRIOR_ODDS + chance);
    // On average, the spell comes halfway through the wait for it.
    let cost = (until - from + tradeoff.startup) / 2.0;
    let mean_stake =
        |level: usize| beats.iter().filter_map(|spell| spell.at_stake.get(level)).sum::<f64>() / beats.len() as f64;
    let instances = (0..).take_while(|level| belief * tradeoff.price * mean_stake(*level) > cost).count() as u32;
    if instances > 0 { Some(Expectation { from, until, instances }) } else { None }
}

/// The series whose last two beats are the spells at `before` and `last`, if an earlier spell falls in step with them.
fn series(spells: &VecDeque<Spell>, before: usize, last: usize) -> Option<Series<'_>> {
    let latest = spells[last].began;
    let mut beats = vec![&spells[last], &spells[before]];
    let mut period = latest - spells[before].began;
    while beats.len() < MOST_BEATS {
        let due = latest - period * beats.len() as f64;
        let miss = |spell: &Spell| (spell.began - due).abs();
        let nearest = spells.iter().min_by(|a, b| miss(a).total_cmp(&miss(b)))?;
        if miss(nearest) > period * TOLERANCE {
            break;
        }
        period = (latest - nearest.began) / beats.len() as f64;
        beats.push(nearest);
    }
    if beats.len() == 2 {
        return None;
    }

    // Each beat, carried forward, says where the next will fall.
    let forecasts = || beats.iter().zip(1..).map(|(spell, periods)| spell.began + period * f64::from(periods));
    let from = forecasts().fold(f64::MAX, f64::min);
    let until = forecasts().fold(0.0, f64::max);
    let margin = (until - from) / (beats.len() - 1) as f64 + period * JITTER;
    // Among many spells, some fall in step by chance.
    let mean_spacing = (spells.back()?.began - spells[0].began) / (spells.len() - 1) as f64;
    let chance_each = ((until - from + 2.0 * margin) / mean_spacing).min(1.0);
    let chance = chance_each.powi(beats.len() as i32 - 2) * last as f64;
    Some(Series { beats, from: from - margin, until: until + margin, chance })
}
