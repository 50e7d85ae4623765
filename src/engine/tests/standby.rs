use super::world::{Fate, World};
use crate::engine::State::{Frozen, Serving};
use crate::engine::*;

#[test]
fn a_request_thaws_at_once_and_the_reserve_refills_after_it() {
    for block in ["automatic_scaling: {", "basic_scaling: {"] {
        let mut world = World::new(&format!("standby: 1\n{block}max_instances: 2, idle_timeout: 5s}}"));
        world.run(1000);
        assert_eq!((world.states(), world.engine.deadline()), (vec![Frozen], None));
        assert!(world.orders.contains(&(100, Order::Prepare)));
        world.request(10);
        assert!(matches!(world.fates[0], Fate::Served(1000, _)));
        world.run(1000);
        assert_eq!((world.states(), world.launches[1]), (vec![Serving, Frozen], (1250, StartReason::Standby(1))));
        world.run(10_000);
        assert_eq!(world.states(), [Frozen]);
    }
}

#[test]
fn the_reserve_counts_toward_the_maximum_and_takes_in_the_retired() {
    let mut world = World::new("standby: 1\nidle_timeout: 1s");
    world.run(1000);
    world.request(10);
    world.run(900);
    assert_eq!(world.states(), [Serving]);
    world.run(200);
    assert_eq!((world.states(), world.launches.len()), (vec![Frozen], 1));
    world.crash(InstanceId(1));
    world.run(200);
    assert_eq!((world.states(), world.launches.len()), (vec![Frozen], 2));
}

#[test]
fn a_scale_out_thaws_before_it_starts() {
    let mut world = World::new("standby: 2\nautomatic_scaling: {max_concurrent_requests: 1, max_instances: 3}");
    world.run(1000);
    world.burst(3, 5000);
    world.run(500);
    assert!(
        matches!(world.fates[..], [Fate::Served(1000, 1), Fate::Served(1000, 2), Fate::Served(1110.., 3)]),
        "{:?}",
        world.fates
    );
}

#[test]
fn sleeping_all_leaves_nothing_until_a_true_cold_start() {
    let mut world = World::new("standby: 1\nruntime: go122");
    world.run(1000);
    world.command(Command::Sleep { all: true }).unwrap();
    world.run(5000);
    assert_eq!(world.states(), []);
    world.request(1);
    world.run(1000);
    assert_eq!((world.fates[0], world.states()), (Fate::Served(6110, 2), vec![Serving, Frozen]));
}
