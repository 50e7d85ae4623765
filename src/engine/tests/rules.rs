use super::world::{Fate, World};
use crate::engine::*;

const WORKER: &str = "automatic_scaling:
  default_instances: 2
  metrics: {jobs: {stale_after: 1m}}
  rules:
    - {metric: jobs, per_instance: true, above: 10, add: 2, window: 10s, cooldown: 20s}
    - {metric: jobs, at_most: 0, lower_to: 0, window: 10s}";

fn report_jobs(world: &mut World, jobs: f64, seconds: u64) {
    for _ in 0..seconds {
        assert!(world.engine.set_metric(world.now, "jobs", jobs));
        world.run(1000);
    }
}

#[test]
fn a_worker_scales_on_its_queue_from_zero_and_back_and_to_the_default_when_blind() {
    let mut world = World::new(&format!("http: false\n{WORKER}"));
    for (jobs, seconds, expected) in [(0.0, 15, 0), (35.0, 15, 2), (35.0, 60, 4), (0.0, 25, 0)] {
        report_jobs(&mut world, jobs, seconds);
        assert_eq!(world.serving(), expected, "{jobs} for {seconds}");
    }
    world.run(80_000);
    assert_eq!(
        (world.serving(), world.notices.last()),
        (2, Some(&Notice::Unreadable { metric: "jobs".into(), count: 2 }))
    );
}

#[test]
fn a_request_wakes_a_pool_that_the_rules_hold_at_zero() {
    let mut world = World::new(&format!("idle_timeout: 30s\n{WORKER}"));
    report_jobs(&mut world, 0.0, 15);
    world.request(10);
    report_jobs(&mut world, 0.0, 25);
    assert_eq!((world.fates[0], world.serving()), (Fate::Served(15_100, 1), 1));
    report_jobs(&mut world, 0.0, 10);
    assert_eq!(world.serving(), 0);
}

#[test]
fn every_built_in_metric_can_fire_a_rule_and_is_quiet_without_cause() {
    let conditions = [
        "request_rate, above: 5",
        "concurrency, above: 1",
        "queue_length, above: 2",
        "waiting_time, above: 300ms",
        "latency, above: 600ms",
        "error_rate, above: 50%",
        "cpu, above: 80%",
        "memory, above: 1GB",
    ];
    for condition in conditions {
        let rule = format!("{{metric: {condition}, raise_to: 3, window: 2s}}");
        let mut world =
            World::new(&format!("automatic_scaling: {{min_instances: 1, max_concurrent_requests: 2, rules: {rule}}}"));
        world.request(10);
        world.run(5000);
        assert_eq!(world.serving(), 1, "{condition}");
        for _ in 0..40 {
            world.request_to(None, 500, SlotOutcome::ServerError);
            world.report(
                InstanceId(1),
                InstanceReport::Measured(Usage { cpu: 0.9, memory: 2 << 30, ..Usage::default() }),
            );
            world.run(100);
        }
        assert_eq!(world.serving(), 3, "{condition}");
    }
}

#[test]
fn a_profile_brings_its_bounds_and_drains_what_is_over_them_without_cutting_a_request() {
    let profiles = "[{name: day, days: mon, from: '01:00', until: '02:00', min_instances: 3, max_instances: 5}]";
    let mut world = World::new(&format!(
        "automatic_scaling: {{max_instances: 1, max_concurrent_requests: 1, profiles: {profiles}}}"
    ));
    world.run(3_599_000);
    assert_eq!(world.serving(), 0);
    world.run(3_000_000);
    assert_eq!(world.serving(), 3);
    world.burst(3, 900_000);
    world.run(700_000);
    assert_eq!(
        (world.serving(), world.engine.instances().iter().filter(|instance| instance.in_flight > 0).count()),
        (1, 3)
    );
    assert_eq!(world.notices, ["day", "default"].map(|name| Notice::Profile(name.into())));
}

#[test]
fn seconds_with_only_refusals_do_not_water_down_the_latency() {
    let rule = "{metric: latency, above: 5s, raise_to: 3, window: 20s}";
    let mut world = World::new(&format!(
        "pending_timeout: 200ms\nautomatic_scaling: {{min_instances: 1, max_concurrent_requests: 1, rules: {rule}}}"
    ));
    for _ in 0..60 {
        world.request(10_000);
        world.run(500);
    }
    assert_eq!(world.serving(), 3);
}

#[test]
fn rules_do_not_act_on_an_instance_that_a_request_woke() {
    let mut world = World::new(&format!("idle_timeout: 10m\n{WORKER}"));
    report_jobs(&mut world, 0.0, 15);
    world.request(10);
    report_jobs(&mut world, 0.0, 400);
    assert_eq!((world.serving(), &world.notices[..]), (1, &[][..]));
}

#[test]
fn a_client_keeps_its_instance_when_that_outlasts_a_lowered_maximum() {
    let profiles = "[{name: early, days: mon, until: '01:00', max_instances: 3}]";
    let mut world = World::new(&format!(
        "request_timeout: 2h\nautomatic_scaling: {{max_instances: 1, max_concurrent_requests: 1, profiles: {profiles}}}"
    ));
    world.burst(2, 10_000);
    world.request(3_700_000);
    world.run(3_800_000);
    assert_eq!(world.engine.instances().iter().map(|instance| instance.number).collect::<Vec<_>>(), [2]);
    let admission = world.engine.admit(world.now, Arrival { sticky: Some(3), ..Arrival::default() });
    assert!(matches!(admission, Admission::Granted(_)));
}
