//! Several policies' scores, side by side.

use std::io::{self, Write};

use idlewake_loadgen::report::plot::{Line, Page, Panel, Scale};
use idlewake_loadgen::report::{figure, table};
use serde::Serialize;

use super::rivals::PolicyName;
use super::score::{Interval, Score};

#[derive(Serialize)]
pub struct Scored {
    pub policy: PolicyName,
    pub price: f64,
    pub cost: f64,
    pub cost_per_request: f64,
    #[serde(flatten)]
    pub score: Score,
}

impl Scored {
    pub fn new(policy: PolicyName, price: f64, score: Score) -> Self {
        let cost = score.cost(price);
        Self { policy, price, cost, cost_per_request: cost / score.requests.max(1) as f64, score }
    }
}

pub fn print(out: &mut impl Write, results: &[Scored]) -> io::Result<()> {
    let Some(first) = results.first() else { return Ok(()) };
    writeln!(
        out,
        "{} requests; cost is idle instance-seconds plus {} for each that waits over 100 ms\n",
        first.score.requests, first.price
    )?;
    let row = |Scored { policy, cost, cost_per_request, score, .. }: &Scored| {
        let wait = score.wait_ms;
        [
            policy.to_string(),
            figure(*cost),
            figure(*cost_per_request),
            figure(score.idle_instance_seconds),
            figure(score.late_requests as f64),
            figure(score.starts as f64),
            figure(wait.p50),
            figure(wait.p99),
            figure(wait.max),
        ]
    };
    table::print(
        out,
        ["policy", "cost", "a request", "idle s", "late", "starts", "wait p50 ms", "p99", "max"],
        results.iter().map(row),
    )
}

pub fn page(title: &str, results: &[Scored]) -> String {
    let line = |name: &str, result: &Scored, pick: fn(&Interval) -> f64| {
        Line::new(name, result.score.timeline.iter().map(|interval| (interval.at_s, pick(interval))))
    };
    let line_per_policy = |pick| results.iter().map(move |result| line(&result.policy.to_string(), result, pick));
    let panels = vec![
        Panel::new(
            "Requests a second",
            Scale::Linear,
            results.first().map(|result| line("arriving", result, |interval| interval.rate)),
        ),
        Panel::new("Instances", Scale::Linear, line_per_policy(|interval| interval.instances)),
        Panel::new("Late requests a second", Scale::Linear, line_per_policy(|interval| interval.late_rate)),
    ];
    let seconds = results.first().and_then(|result| result.score.timeline.last()).map_or(0.0, |last| last.at_s);
    let facts = results.iter().map(|result| (format!("cost, {}", result.policy), figure(result.cost))).collect();
    Page { title: title.into(), facts, notes: Vec::new(), seconds, panels }.render()
}
