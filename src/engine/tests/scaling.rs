use super::world::{Fate, World, ms};
use crate::engine::*;

fn warm(yaml: &str) -> World {
    let mut world = World::new(yaml);
    world.request(1);
    world.run(1000);
    world
}

#[test]
fn a_written_utilization_target_binds_at_once() {
    let mut world = warm("automatic_scaling: {max_instances: 20, target_throughput_utilization: 0.6}");
    world.burst(6, 5000);
    assert_eq!(world.launches.len(), 1);
    world.burst(3, 5000);
    assert_eq!(world.launches, [(0, StartReason::FirstRequest), (1000, StartReason::Utilization { in_flight: 7 })]);
}

#[test]
fn a_cold_backlog_of_quick_requests_is_not_taken_for_demand() {
    let mut world = World::new("runtime: go122");
    world.app.boot = Some(2000);
    world.burst(500, 5);
    world.run(5000);
    assert!(world.fates.iter().all(|fate| matches!(fate, Fate::Served(2000..2300, _))));
    assert_eq!(world.launches.len(), 1);
}

#[test]
fn a_cold_backlog_of_slow_requests_gets_an_instance_each() {
    let mut world = World::new("automatic_scaling: {max_instances: 20, max_concurrent_requests: 1}");
    world.burst(8, 5000);
    world.run(600);
    assert!(world.fates.iter().all(|fate| matches!(fate, Fate::Served(..))), "{:?}", world.fates);
    assert_eq!(world.launches.len(), 8);
}

#[test]
fn nothing_starts_for_a_request_younger_than_min_pending_latency() {
    let mut world =
        warm("automatic_scaling: {max_instances: 20, max_concurrent_requests: 1, min_pending_latency: 500ms}");
    world.burst(2, 5000);
    world.run(1000);
    assert_eq!(
        world.launches,
        [(0, StartReason::FirstRequest), (1500, StartReason::Waiting { requests: 1, longest: ms(500) })]
    );
}

#[test]
fn below_max_pending_latency_reuse_is_preferred() {
    let mut world = warm("automatic_scaling: {max_instances: 20, max_concurrent_requests: 1, max_pending_latency: 1s}");
    world.burst(5, 100);
    world.run(2000);
    assert_eq!(world.launches.len(), 1);
    world.burst(2, 5000);
    world.run(1000);
    assert_eq!(world.launches.len(), 2);
}

#[test]
fn spares_are_added_to_what_the_load_needs() {
    let mut world = World::new(
        "automatic_scaling: {max_instances: 20, min_idle_instances: 2, max_concurrent_requests: 1, idle_timeout: 1s}",
    );
    world.run(5000);
    assert_eq!(world.serving(), 2);
    world.burst(2, 1000);
    world.run(500);
    assert_eq!(world.serving(), 4);
    world.run(5000);
    assert_eq!(world.serving(), 2);
}

#[test]
fn surplus_goes_by_the_price_and_the_last_after_idle_timeout() {
    let lives = [1, 100].map(|price| {
        let mut world = warm(&format!(
            "automatic_scaling: {{max_instances: 20, max_concurrent_requests: 1, late_request_price: {price}}}"
        ));
        world.burst(5, 1000);
        world.run(898_000);
        assert_eq!(world.serving(), 1);
        let last_retired = world.orders.last().unwrap().0;
        world.run(10_000);
        assert!(world.engine.instances().is_empty() && world.engine.deadline().is_none());
        last_retired
    });
    assert!(lives[0] < 10_000 && lives[0] < lives[1], "{lives:?}");
}

#[test]
fn max_idle_instances_trims_soon_and_min_instances_stay() {
    let mut world = warm("automatic_scaling: {max_concurrent_requests: 1, min_instances: 2, max_idle_instances: 3}");
    world.burst(8, 1000);
    world.run(3000);
    assert_eq!(world.serving(), 3);
    world.run(2_000_000);
    assert_eq!(world.serving(), 2);
}

#[test]
fn a_trickle_does_not_keep_surplus_alive() {
    for block in ["automatic_scaling: {", "basic_scaling: {max_instances: 9, "] {
        let mut world = warm(&format!("{block}idle_timeout: 5s, max_concurrent_requests: 10}}"));
        world.burst(30, 1000);
        for _ in 0..600 {
            world.request(250);
            world.run(100);
        }
        assert_eq!(world.serving(), 1, "{block}");
    }
}

#[test]
fn stopping_instances_are_no_capacity() {
    let mut world =
        warm("automatic_scaling: {max_concurrent_requests: 1, max_instances: 10, min_instances: 1, idle_timeout: 1s}");
    world.app.exit = Some(9000);
    world.burst(10, 1000);
    world.run(3000);
    assert_eq!((world.serving(), world.engine.instances().len()), (1, 10));
    world.burst(5, 3000);
    world.run(1000);
    assert!(world.fates.iter().all(|fate| matches!(fate, Fate::Served(..))));
    assert!(world.engine.instances().len() >= 14, "the nine are still stopping");
}

#[test]
fn basic_scaling_starts_only_when_full_or_addressed() {
    let mut world = warm("basic_scaling: {max_instances: 4, max_concurrent_requests: 2}");
    world.burst(2, 5000);
    assert_eq!(world.launches.len(), 1);
    let addressed = world.request_to(Some(3), 5000, SlotOutcome::Answered);
    world.request(5000);
    assert_eq!(world.launches.len(), 2, "the starting instance has a slot to spare");
    let last = world.request(5000);
    world.run(200);
    assert_eq!([world.fates[addressed], world.fates[last]], [Fate::Served(1110, 3), Fate::Served(1110, 1)]);
}

#[test]
fn an_instance_woken_for_nothing_stays_by_the_price_if_idle_timeout_is_automatic() {
    let left = [1, 100].map(|price| {
        let mut world = World::new(&format!(
            "automatic_scaling: {{max_instances: 20, idle_timeout: automatic, late_request_price: {price}}}"
        ));
        world.command(Command::Wake).unwrap();
        [10_000, 50_000].map(|millis| {
            world.run(millis);
            world.serving()
        })
    });
    assert_eq!(left, [[0, 0], [1, 0]]);
}
