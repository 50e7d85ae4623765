//! Settings that are valid, and will not do what was meant.

use super::automatic::Automatic;
use super::regime::Regime;
use super::rules::{Direction, Rule};
use crate::config::error::Problem;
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

/// The warning for a target that can add nothing, in a service that has one instance by default.
pub(super) fn idle_target(keys: &Section<'_>) -> Option<Problem> {
    let targets = ["target_cpu_utilization", "cpu_utilization", "target_throughput_utilization", "target_latency"];
    let field = targets.into_iter().find_map(|key| keys.get(key))?;
    Some(field.problem(
        "adds no instance, as a service with no runtime has one",
        "set max_instances, if the app is safe to run twice",
    ))
}

fn of_regime(regime: &Regime) -> Vec<Problem> {
    if regime.min_instances == regime.max_instances {
        return Vec::new();
    }
    let (adding, removing): (Vec<_>, Vec<_>) = regime.rules.iter().partition(|rule| rule.direction == Direction::Out);
    if removing.is_empty()
        && let Some(rule) = adding.first()
    {
        return vec![
            rule.place
                .problem("these rules only add instances, so the count never falls", "add a rule that removes them"),
        ];
    }
    if adding.is_empty()
        && let Some(rule) = removing.first()
    {
        return vec![
            rule.place
                .problem("these rules only remove instances, so load never adds any", "add a rule that adds them"),
        ];
    }
    let mut warnings = Vec::new();
    for scale_in in removing {
        warnings.extend(adding.iter().find_map(|scale_out| flapping(regime, scale_in, scale_out)));
    }
    warnings
}

/// Warns if a scale-in, made just as its rule is met, would meet the rule for scaling out.
fn flapping(regime: &Regime, scale_in: &Rule, scale_out: &Rule) -> Option<Problem> {
    if scale_in.metric != scale_out.metric || scale_in.per_instance != scale_out.per_instance {
        return None;
    }
    let value = value_that_just_meets(scale_in)?;
    for before in (regime.min_instances + 1..=regime.max_instances).rev() {
        let after = scale_in.target(before).max(regime.min_instances);
        let projected = scale_out.projected(value, before, after);
        if after < before && scale_out.is_met_by(projected) {
            let metric = &scale_in.metric;
            let cause = format!(
                "these thresholds will flap: {metric} at {} with {before} instances is {} with {after}, which meets the \
                 rule at {}",
                metric.show(value),
                metric.show(projected),
                scale_out.place
            );
            return Some(scale_in.place.problem(cause, "move them further apart, or such a scale-in is skipped"));
        }
    }
    None
}

fn value_that_just_meets(rule: &Rule) -> Option<f64> {
    let margin = rule.threshold.abs().max(1.0) * 1e-6;
    [rule.threshold, rule.threshold - margin, rule.threshold + margin].into_iter().find(|value| rule.is_met_by(*value))
}
