//! One run of the rules, with Azure Monitor autoscale's semantics.

use std::time::Duration;

use crate::config::{Direction, Regime, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Why {
    Steady,
    Bounds,
    /// The index of a rule whose metric has no value.
    Unreadable(usize),
    /// The index of the rule that set the count.
    Rule(usize),
    /// The index of a rule for scaling out that scaling in as far as asked would have met.
    Flapping(usize),
}

/// The count that the rules call for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ruling {
    pub count: u32,
    pub why: Why,
}

/// A rule with its metric's value.
struct RuleReading<'a> {
    index: usize,
    rule: &'a Rule,
    value: f64,
}

/// `values` has one for each rule, already per instance where the rule asks for that.
pub(super) fn verdict(regime: &Regime, values: &[Option<f64>], count: u32, since_action: Option<Duration>) -> Ruling {
    let bound = |count: u32| count.clamp(regime.min_instances, regime.max_instances);
    if bound(count) != count {
        return Ruling { count: bound(count), why: Why::Bounds };
    }
    if let Some(index) = values.iter().position(Option::is_none) {
        return Ruling { count: count.max(regime.default_instances), why: Why::Unreadable(index) };
    }
    let going = |direction| {
        let pairs = regime.rules.iter().zip(values.iter().flatten()).enumerate();
        let readings = pairs.map(|(index, (rule, &value))| RuleReading { index, rule, value });
        readings.filter(move |reading| reading.rule.direction == direction)
    };
    let fires = |reading: &RuleReading<'_>| {
        reading.rule.is_met_by(reading.value) && since_action.is_none_or(|since| since >= reading.rule.cooldown)
    };
    // In either direction, the rule that leaves the most instances wins.
    let winner = |direction| {
        let rulings = going(direction)
            .filter(fires)
            .map(|reading| Ruling { count: bound(reading.rule.target(count)), why: Why::Rule(reading.index) });
        rulings.max_by_key(|ruling| ruling.count)
    };

    if let Some(adding) = winner(Direction::Out) {
        return if adding.count > count { adding } else { Ruling { why: Why::Steady, ..adding } };
    }
    let steady = Ruling { count, why: Why::Steady };
    let Some(removing) = winner(Direction::In) else { return steady };
    if removing.count >= count || !going(Direction::In).all(|reading| fires(&reading)) {
        return steady;
    }
    // A rule objects to a lower count if it would then be met, and add instances again.
    let objector = |lower| {
        going(Direction::Out)
            .find(|reading| reading.rule.is_met_by(reading.rule.projected(reading.value, count, lower)))
    };
    let Some(objection) = objector(removing.count) else { return removing };
    let safe = (removing.count..count).find(|lower| objector(*lower).is_none()).unwrap_or(count);
    Ruling { count: safe, why: Why::Flapping(objection.index) }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::config::Scaling;
    use crate::testing::service;

    pub fn regime(block: &str) -> Regime {
        let Scaling::Automatic(settings) =
            service(&format!("automatic_scaling: {{{block}, metrics: {{a: , b: }}}}")).scaling
        else {
            panic!("not automatic")
        };
        settings.regime.clone()
    }

    /// `a` and `b` stand for each vector's metrics, both as means per instance.
    fn next(rules: &[&str], bounds: &str, count: u32, a: f64, b: f64) -> u32 {
        let rule = |text: &&str| format!("{{metric: {}, per_instance: true, {}}}", &text[..1], &text[2..]);
        let regime = regime(&format!("{bounds}, rules: [{}]", rules.iter().map(rule).collect::<Vec<_>>().join(", ")));
        let values: Vec<_> = rules
            .iter()
            .map(|text| Some(if text.starts_with('a') { a } else { b }).filter(|value| !value.is_nan()))
            .collect();
        verdict(&regime, &values, count, None).count
    }

    /// The examples in Azure's autoscale documentation. 29 and 30 are about profiles, in `calendar.rs`.
    #[test]
    fn azure_vectors_1_to_28() {
        const WIDE: &str = "min_instances: 1, max_instances: 100";
        let cpu = ["a above: 50, add: 1", "a below: 30, remove: 1"];
        let tight = ["a at_least: 600, add: 1", "a below: 600, remove: 1"];
        let apart = ["a at_least: 600, add: 1", "a below: 400, remove: 1"];
        let mixed = ["a at_least: 200, add: 20", "b above: 70, add: 20", "a at_most: 50, remove: 10"];
        let steep = ["a at_least: 3, add: 10", "a below: 3, remove: 5"];
        let guide = ["a at_least: 80, add: 1", "a at_most: 60, remove: 1"];
        let queue = ["a at_least: 50, add: 1", "a at_most: 10, remove: 1"];
        let both = ["a above: 75, add: 1", "b above: 75, add: 1", "a below: 30, remove: 1", "b below: 50, remove: 1"];
        let two_counts = ["a above: 0, add: 3", "a above: 0, add: 5"];
        let two_kinds = ["a above: 0, add: 3", "a above: 0, add: 15%"];
        let narrow = "min_instances: 3, max_instances: 6";
        let fallback = "default_instances: 3";
        let vectors = [
            (1, next(&cpu, WIDE, 1, 56.0, 0.0), 2),
            (2, next(&cpu, WIDE, 2, 28.0, 0.0), 2),
            (3, next(&tight, WIDE, 2, 1250.0 / 2.0, 0.0), 3),
            (4, next(&tight, WIDE, 3, 1250.0 / 3.0, 0.0), 3),
            (5, next(&apart, WIDE, 3, 1250.0 / 3.0, 0.0), 3),
            (6, next(&apart, WIDE, 3, 1180.0 / 3.0, 0.0), 2),
            (7, next(&apart, WIDE, 2, 1180.0 / 2.0, 0.0), 2),
            (8, next(&mixed, WIDE, 30, 100.0, 65.0), 30),
            (9, next(&mixed, WIDE, 30, 50.0, 65.0), 28),
            (10, next(&steep, WIDE, 6, 10.0 / 6.0, 0.0), 4),
            (11, next(&guide, WIDE, 2, 80.0, 0.0), 3),
            (12, next(&guide, WIDE, 3, 60.0, 0.0), 3),
            (13, next(&guide, WIDE, 3, 50.0, 0.0), 2),
            (14, next(&tight, WIDE, 3, 575.0, 0.0), 3),
            (15, next(&queue, WIDE, 2, 25.0, 0.0), 2),
            (16, next(&queue, WIDE, 2, 50.0, 0.0), 3),
            (17, next(&queue, WIDE, 3, 50.0, 0.0), 4),
            (18, next(&queue, WIDE, 3, 10.0, 0.0), 2),
            (19, next(&both, WIDE, 5, 76.0, 50.0), 6),
            (20, next(&both, WIDE, 5, 50.0, 76.0), 6),
            (21, next(&both, WIDE, 5, 25.0, 51.0), 5),
            (22, next(&both, WIDE, 3, 29.0, 49.0), 2),
            (22, next(&both, WIDE, 2, 29.0, 49.0), 2),
            (23, next(&cpu, narrow, 1, 40.0, 0.0), 3),
            (23, next(&cpu, narrow, 8, 99.0, 0.0), 6),
            (24, next(&two_counts, WIDE, 4, 1.0, 0.0), 9),
            (25, next(&two_kinds, WIDE, 10, 1.0, 0.0), 13),
            (25, next(&two_kinds, WIDE, 40, 1.0, 0.0), 46),
            (26, next(&["a below: 9, remove: 50%", "a below: 9, remove: 3"], WIDE, 10, 1.0, 0.0), 7),
            (27, next(&cpu, fallback, 1, f64::NAN, 0.0), 3),
            (27, next(&cpu, fallback, 5, f64::NAN, 0.0), 5),
            (28, next(&cpu, "max_instances: 10", 12, 40.0, 0.0), 10),
        ];
        for (number, found, expected) in vectors {
            assert_eq!(found, expected, "vector {number}");
        }
    }

    #[test]
    fn each_rule_has_its_own_cooldown_from_the_latest_action() {
        let regime = regime(
            "rules: [{metric: a, above: 1, add: 1, cooldown: 1m}, {metric: a, above: 1, raise_to: 9, cooldown: 5m}]",
        );
        let after = |seconds| verdict(&regime, &[Some(2.0); 2], 2, Some(Duration::from_secs(seconds))).count;
        assert_eq!([59, 60, 300].map(after), [2, 3, 9]);
    }
}
