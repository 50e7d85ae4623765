//! When a version with no instance counts as failing, and when it is only asleep.

use super::world::World;
use crate::engine::*;

const TWO_INSTANCES: [&str; 2] = [
    "automatic_scaling: {max_instances: 2, max_concurrent_requests: 1, idle_timeout: 5s}",
    "basic_scaling: {max_instances: 2, max_concurrent_requests: 1, idle_timeout: 5s}",
];

#[track_caller]
fn assert_falls_asleep(world: &mut World) {
    world.run(60_000);
    assert!(world.states().iter().all(|state| state.is_leaving()));
    assert!(!world.engine.is_failing());
}

#[test]
fn a_failed_scale_out_is_no_failure_of_a_version_that_answers_on() {
    let mut world = World::new("basic_scaling: {max_instances: 1}");
    world.request(1);
    world.run(1000);
    world.crash(InstanceId(1));
    assert!(world.engine.is_failing());

    let mut world = World::new("automatic_scaling: {max_instances: 2, max_concurrent_requests: 1}");
    world.burst(2, 1000);
    world.run(3000);
    world.crash(InstanceId(2));
    assert!(world.engine.is_failing());
    world.request(1);
    world.run(10);
    assert!(!world.engine.is_failing());
}

#[test]
fn an_app_that_crashed_and_restarted_cleanly_falls_asleep() {
    for outcome in [SlotOutcome::Answered, SlotOutcome::Abandoned] {
        let mut world = World::new("idle_timeout: 5s");
        world.request(1);
        world.run(1000);
        world.crash(InstanceId(1));
        assert!(world.engine.is_failing());
        world.request_to(None, 1, outcome);
        assert_falls_asleep(&mut world);
    }
}

#[test]
fn a_replacement_that_gets_no_request_falls_asleep() {
    let mut world = World::new("idle_timeout: 5s\nliveness_check: {failure_threshold: 1}");
    world.request(1);
    world.run(1000);
    world.report(InstanceId(1), InstanceReport::Checked(CheckKind::Liveness, CheckResult::Failed));
    assert_falls_asleep(&mut world);
    assert_eq!(world.launches.len(), 2);
}

#[test]
fn a_good_start_makes_up_for_a_failed_one_even_if_the_client_has_left() {
    let mut world = World::new("idle_timeout: 5s");
    world.app.exits_on_boot = true;
    let request = world.request(1);
    world.app.exits_on_boot = false;
    world.run(150);
    assert!(world.engine.is_failing());
    world.cancel(request);
    assert_falls_asleep(&mut world);
}

#[test]
fn a_version_falls_asleep_after_one_of_its_two_instances_crashed() {
    for yaml in TWO_INSTANCES {
        for later_requests in [0, 1] {
            let mut world = World::new(yaml);
            world.burst(2, 1000);
            world.run(1500);
            assert_eq!(world.serving(), 2, "{yaml}");
            world.crash(InstanceId(2));
            world.burst(later_requests, 1);
            assert_falls_asleep(&mut world);
        }
    }
}

#[test]
fn a_version_whose_last_start_failed_stays_failing() {
    let mut world = World::new("start_timeout: 1s");
    world.app.boot = None;
    world.request(1);
    world.run(60_000);
    assert!(world.states().iter().all(|state| state.is_leaving()) && world.engine.is_failing());
}
