//! Settings that are valid, and will not do what was meant.

use super::rules::{Direction, Rule};
use super::{Automatic, Regime};
use crate::config::Problem;
use crate::config::section::Section;

pub fn warnings(scaling: &Automatic) -> Vec<Problem> {
    let mut warnings = Vec::from_iter(scaling.idle_target.clone());
    for warning in scaling.regimes().flat_map(of_regime) {
        // Profiles inherit rules.
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    warnings
}

/// For a service that has one instance by default.
pub(super) fn idle_target(keys: &Section<'_>) -> Option<Problem> {
    let targets = ["target_cpu_utilization", "cpu_utilization", "target_throughput_utilization", "target_latency"];
    let field = targets.into_iter().find_map(|key| keys.get(key))?;
    Some(field.problem(
        "adds no instance, as a service with no runtime has one",
        "set max_instances, if the app is safe to run twice",
    ))
}

fn of_regime(regime: &Regime) -> Vec<Problem> {
    let (outs, ins): (Vec<_>, Vec<_>) = regime.rules.iter().partition(|rule| rule.direction == Direction::Out);
    match (outs.first(), ins.first()) {
        _ if regime.min_instances == regime.max_instances => Vec::new(),
        (Some(rule), None) => vec![
            rule.place
                .problem("these rules only add instances, so the count never falls", "add a rule that removes them"),
        ],
        (None, Some(rule)) => vec![
            rule.place
                .problem("these rules only remove instances, so load never adds any", "add a rule that adds them"),
        ],
        _ => {
            ins.iter().filter_map(|inward| outs.iter().find_map(|outward| flapping(regime, inward, outward))).collect()
        }
    }
}

/// Whether a scale-in, made just as its rule is met, would meet the rule for scaling out.
fn flapping(regime: &Regime, inward: &Rule, outward: &Rule) -> Option<Problem> {
    let nudge = inward.threshold.abs().max(1.0) * 1e-6;
    let value = [0.0, -nudge, nudge]
        .into_iter()
        .map(|nudge| inward.threshold + nudge)
        .find(|value| inward.is_met_by(*value))?;
    let same_measure = (&inward.metric, inward.per_instance) == (&outward.metric, outward.per_instance);
    let after = |count: u32| inward.target(count).max(regime.min_instances);
    let mut counts =
        (regime.min_instances + 1..=regime.max_instances).filter(|count| same_measure && after(*count) < *count);
    let count = counts.rfind(|count| outward.is_met_by(outward.projected(value, *count, after(*count))))?;
    let (metric, projected) = (&inward.metric, outward.projected(value, count, after(count)));
    let cause = format!(
        "these thresholds will flap: {metric} at {} with {count} instances is {} with {}, which meets the rule at {}",
        metric.show(value),
        metric.show(projected),
        after(count),
        outward.place
    );
    Some(inward.place.problem(cause, "move them further apart, or such a scale-in is skipped"))
}
