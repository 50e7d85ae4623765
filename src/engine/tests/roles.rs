//! Versions that gain or lose traffic, and instances that are held ahead of it.

use super::world::World;
use crate::engine::*;

#[test]
fn a_version_that_was_warmed_and_got_no_traffic_goes_to_zero() {
    let mut world = World::new("automatic_scaling: {min_instances: 2}");
    world.engine.set_role(world.now, VersionRole::Addressed);
    world.engine.warm(world.now, 1);
    world.run(3_600_000);
    assert_eq!(world.serving(), 2);
    world.set_role(VersionRole::Addressed);
    world.run(600_000);
    assert_eq!(world.serving(), 0);
}

#[test]
fn a_warmed_instance_is_not_evicted_only_to_be_started_again() {
    let mut world = World::new("runtime: go122");
    world.set_role(VersionRole::Addressed);
    world.act(|engine, now| engine.warm(now, 1));
    world.run(5000);
    assert_eq!(world.serving(), 1);
    assert_eq!(world.engine.evictable(world.now), None);
}

#[test]
fn a_version_that_lost_its_traffic_has_no_minimum_to_shield_it_from_eviction() {
    let mut world = World::new("automatic_scaling: {min_instances: 2}");
    world.run(1000);
    world.set_role(VersionRole::Addressed);
    world.arrive(Arrival { names_version: true, ..Arrival::default() }, 1, SlotOutcome::Answered);
    world.run(5000);
    assert!(world.engine.evictable(world.now).is_some());
}

#[test]
fn adopted_instances_stay_until_the_load_is_known() {
    let mut world = World::new("automatic_scaling: {max_instances: 2, idle_timeout: 1s}");
    let adopted = [4, 7, 9].map(|name| world.act(|engine, now| engine.adopt(now, name)));
    assert_eq!(adopted, [true, true, false]);
    world.run(9000);
    assert_eq!(world.serving(), 2);
    world.run(2000);
    assert_eq!(world.serving(), 0);
}
