//! A load run as one page.

use super::figure;
use super::plot::{Line, Page, Panel, Scale};
use super::terminal::counts;
use crate::load::{Summary, Window};
use crate::{Gauges, Spread};

const NO_PROXY_NOTE: &str = "Queue length and instances are plotted when the target is an idlewake proxy that --state, or its default, leads to.";

pub fn load(summary: &Summary) -> String {
    let rate = |name, pick: fn(&Window) -> f64| {
        Line::new(name, summary.timeline.iter().map(|window| (window.at_s, pick(window))))
    };
    let latency = |name, pick: fn(&Spread) -> f64| {
        let point = |window: &Window| {
            let value = if window.latency_ms.count > 0 { pick(&window.latency_ms) } else { f64::NAN };
            (window.at_s, value)
        };
        Line::new(name, summary.timeline.iter().map(point))
    };
    let gauge = |name, pick: fn(&Gauges) -> usize| {
        Line::new(name, summary.proxy.iter().map(|seen| (seen.at_s, pick(&seen.gauges) as f64)))
    };
    let mut panels = vec![
        Panel::new(
            "Requests a second",
            Scale::Linear,
            [rate("ended", |window| window.rate), rate("failed", |window| window.errors_per_s)],
        ),
        Panel::new(
            "Latency, ms",
            Scale::Logarithmic,
            [latency("p50", |spread| spread.p50), latency("p99", |spread| spread.p99)],
        ),
    ];
    let mut notes = summary.warnings.clone();
    if summary.proxy.is_empty() {
        notes.push(NO_PROXY_NOTE.into());
    } else {
        panels.push(Panel::new("Queue length", Scale::Count, [gauge("waiting", |gauges| gauges.queued)]));
        panels.push(Panel::new("Instances", Scale::Count, [gauge("running", |gauges| gauges.instances)]));
    }
    if summary.errors > 0 {
        notes.push(format!("Errors by kind: {}.", counts(&summary.errors_by_kind)));
    }
    let millis = |value| format!("{} ms", figure(value));
    let facts = [
        ("requests", summary.requests.to_string()),
        ("a second", figure(summary.rate)),
        ("errors", summary.errors.to_string()),
        ("cold", summary.cold_ms.count.to_string()),
        ("p50", millis(summary.latency_ms.p50)),
        ("p99", millis(summary.latency_ms.p99)),
        ("p99.9", millis(summary.latency_ms.p99_9)),
        ("max", millis(summary.latency_ms.max)),
    ];
    let facts = facts.map(|(name, value)| (name.into(), value)).into();
    Page { title: summary.target.clone(), facts, notes, seconds: summary.duration_s, panels }.render()
}
