//! Several policies' outcomes, side by side.

use std::io::{self, Write};

use idlewake_loadgen::report::plot::{Line, Page, Panel, Scale};
use idlewake_loadgen::report::{figure, table};
use serde::Serialize;

use super::SlotOutcome;
use super::rivals::PolicyName;
use super::run::Interval;

#[derive(Serialize)]
pub struct Scored {
    pub policy: PolicyName,
    pub price: f64,
    pub cost: f64,
    pub cost_per_request: f64,
    #[serde(flatten)]
    pub outcome: SlotOutcome,
}

impl Scored {
    pub fn new(policy: PolicyName, price: f64, outcome: SlotOutcome) -> Self {
        let cost = outcome.cost(price);
        Self { policy, price, cost, cost_per_request: cost / outcome.requests.max(1) as f64, outcome }
    }
}

pub fn print(out: &mut impl Write, results: &[Scored]) -> io::Result<()> {
    let Some(first) = results.first() else { return Ok(()) };
    writeln!(
        out,
        "{} requests; cost is idle instance-seconds plus {} for each that waits over 100 ms\n",
        first.outcome.requests, first.price
    )?;
    let row = |Scored { policy, cost, cost_per_request, outcome, .. }: &Scored| {
        let wait = outcome.wait_ms;
        let figures = [
            *cost,
            *cost_per_request,
            outcome.idle_instance_seconds,
            outcome.late_requests as f64,
            outcome.starts as f64,
            wait.p50,
            wait.p99,
            wait.max,
        ];
        let [cost, each, idle, late, starts, p50, p99, max] = figures.map(figure);
        [policy.to_string(), cost, each, idle, late, starts, p50, p99, max]
    };
    table::print(
        out,
        ["policy", "cost", "a request", "idle s", "late", "starts", "wait p50 ms", "p99", "max"],
        results.iter().map(row),
    )
}

pub fn page(title: &str, results: &[Scored]) -> String {
    let line = |name: &str, result: &Scored, pick: fn(&Interval) -> f64| {
        Line::new(name, result.outcome.timeline.iter().map(|interval| (interval.at_s, pick(interval))))
    };
    let each = |pick| results.iter().map(move |result| line(&result.policy.to_string(), result, pick));
    let panels = vec![
        Panel::new(
            "Requests a second",
            Scale::Linear,
            results.first().map(|result| line("arriving", result, |interval| interval.rate)),
        ),
        Panel::new("Instances", Scale::Linear, each(|interval| interval.instances)),
        Panel::new("Late requests a second", Scale::Linear, each(|interval| interval.late_rate)),
    ];
    let seconds = results.first().and_then(|result| result.outcome.timeline.last()).map_or(0.0, |last| last.at_s);
    let facts = results.iter().map(|result| (format!("cost, {}", result.policy), figure(result.cost))).collect();
    Page { title: title.into(), facts, notes: Vec::new(), seconds, panels }.render()
}
