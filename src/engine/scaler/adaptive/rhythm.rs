//! Traffic that comes by the clock, as from a scheduled job: spells of it that begin a period apart.
//!
//! Gaps cannot see this sharply, as a spell's length varies more than its start does.

use std::collections::VecDeque;
use std::time::Duration;

use super::Terms;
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

struct Spell {
    began: f64,
    /// For each level, the requests at its beginning that would have been late without it.
    at_stake: Vec<f64>,
}

/// When a spell is expected to begin, in seconds.
#[derive(Clone, Copy, Debug)]
struct Expectation {
    from: f64,
    until: f64,
    instances: u32,
}

#[derive(Default)]
pub(super) struct Rhythm {
    spells: VecDeque<Spell>,
    last_arrival: Option<f64>,
    /// In order. `None` while the newest spell is still beginning.
    expected: Option<Vec<Expectation>>,
    /// What was started for the newest spell.
    warmed: u32,
}

impl Rhythm {
    /// Returns the stakes to add to, if the request is part of a spell's beginning.
    pub fn arrived(&mut self, now: Time, terms: &Terms) -> Option<&mut Vec<f64>> {
        let now = now.seconds_since(Time::ZERO);
        if self.last_arrival.replace(now).is_none_or(|last| now - last > SILENCE) {
            let foreseen = self
                .expected
                .take()
                .into_iter()
                .flatten()
                .find(|expected| (expected.from..expected.until).contains(&now));
            self.warmed = foreseen.map_or(0, |expected| expected.instances);
            if self.spells.len() == REMEMBERED {
                self.spells.pop_front();
            }
            self.spells.push_back(Spell { began: now, at_stake: Vec::new() });
        }
        self.spells.back_mut().filter(|spell| now - spell.began <= beginning(terms)).map(|spell| &mut spell.at_stake)
    }

    /// The instances to have now for a spell that is due or has just begun.
    pub fn vote(&mut self, now: Time, terms: &Terms, alarm: &mut Alarm) -> u32 {
        let mut reached = |seconds: f64| alarm.reached(now, Time::ZERO + Duration::from_secs_f64(seconds.max(0.0)));
        if self.expected.is_none() && self.spells.back().is_none_or(|spell| !reached(spell.began + beginning(terms))) {
            return self.warmed;
        }
        let expected = self.expected.get_or_insert_with(|| expect(&self.spells, terms));
        let next = expected.iter().find(|expected| !reached(expected.until));
        next.filter(|expected| reached(expected.from - terms.startup * 1.1)).map_or(0, |expected| expected.instances)
    }
}

/// For how long a spell's requests are at stake: until instances started for them would have caught up.
fn beginning(terms: &Terms) -> f64 {
    terms.startup * 1.5 + 0.5
}

fn expect(spells: &VecDeque<Spell>, terms: &Terms) -> Vec<Expectation> {
    let newest = spells.len() - 1;
    let mut expected: Vec<_> =
        (newest.saturating_sub(3)..=newest).filter_map(|last| successor(spells, last, terms)).collect();
    expected.retain(|expected| expected.from > spells[newest].began + SILENCE / 2.0);
    expected.sort_by(|a, b| a.from.total_cmp(&b.from));
    expected
}

/// The next beat of the best rhythm that ends with this spell, if it is worth being ready for.
fn successor(spells: &VecDeque<Spell>, last: usize, terms: &Terms) -> Option<Expectation> {
    let spacing = (spells.back()?.began - spells[0].began) / (spells.len() - 1) as f64;
    let rhythm = |before: usize| {
        let (mut beats, mut period) = (vec![&spells[last], &spells[before]], spells[last].began - spells[before].began);
        while beats.len() < MOST_BEATS {
            let miss = |spell: &&Spell| (spell.began - (spells[last].began - period * beats.len() as f64)).abs();
            let Some(earlier) = spells
                .iter()
                .min_by(|a, b| miss(a).total_cmp(&miss(b)))
                .filter(|spell| miss(spell) <= period * TOLERANCE)
            else {
                break;
            };
            period = (spells[last].began - earlier.began) / beats.len() as f64;
            beats.push(earlier);
        }
        // Where each beat, carried forward, says that the next will fall.
        let forecasts = || beats.iter().zip(1..).map(|(spell, periods)| spell.began + period * f64::from(periods));
        let (from, until) = (forecasts().fold(f64::MAX, f64::min), forecasts().fold(0.0, f64::max));
        let margin = (until - from) / (beats.len() - 1) as f64 + period * JITTER;
        // Among many spells, some fall in step by chance.
        let chance = ((until - from + 2.0 * margin) / spacing).min(1.0).powi(beats.len() as i32 - 2) * last as f64;
        (chance, from - margin, until + margin, beats)
    };
    let (chance, from, until, beats) =
        (0..last).map(rhythm).filter(|(.., beats)| beats.len() > 2).min_by(|a, b| a.0.total_cmp(&b.0))?;
    // On average, the spell comes halfway through the wait for it.
    let (belief, cost) = (PRIOR_ODDS / (PRIOR_ODDS + chance), (until - from + terms.startup) / 2.0);
    let stake =
        |level: usize| beats.iter().filter_map(|spell| spell.at_stake.get(level)).sum::<f64>() / beats.len() as f64;
    let instances = (0..).take_while(|level| belief * terms.price * stake(*level) > cost).count() as u32;
    (instances > 0).then_some(Expectation { from, until, instances })
}
