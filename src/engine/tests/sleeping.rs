//! What keeps an instance awake, and what does not.

use super::world::{Fate, World, ms};
use crate::engine::*;

const HOUR: u64 = 3_600_000;
const COMPUTING: WorkFinding = WorkFinding { cores: 0.9, says_busy: false };
const KINDS_OF_SCALING: [&str; 4] = [
    "idle_timeout: 1s",
    "idle_timeout: 1s\nstandby: 1",
    "basic_scaling: {max_instances: 2, idle_timeout: 1s}",
    "automatic_scaling: {max_instances: 3, idle_timeout: 1s, rules: [{metric: queue_length, above: 50, add: 1}]}",
];

fn passive() -> Arrival {
    Arrival { is_passive: true, ..Arrival::default() }
}

#[test]
fn an_instance_that_computes_stays_until_it_has_finished() {
    for scaling in KINDS_OF_SCALING {
        let mut world = World::new(scaling);
        world.work = COMPUTING;
        world.request(1);
        world.run(600_000);
        assert_eq!(world.serving(), 1, "{scaling}");
        world.work = WorkFinding::default();
        world.run(4000);
        assert_eq!(world.serving(), 0, "{scaling}");
    }
}

#[test]
fn computing_has_a_limit_and_a_busy_path_has_none() {
    for says_busy in [false, true] {
        let mut world = World::new("idle_timeout: 1s");
        world.work = WorkFinding { says_busy, ..COMPUTING };
        world.request(1);
        world.run(HOUR);
        assert_eq!(world.serving(), 1);
        world.run(10_000);
        assert_eq!(world.serving() == 1, says_busy);
        assert_eq!(world.notices.contains(&Notice::ComputedTooLong), !says_busy);
    }
}

#[test]
fn a_request_during_a_check_makes_another_necessary() {
    let mut world = World::new("idle_timeout: 200ms");
    world.work = WorkFinding { cores: 0.01, says_busy: false };
    world.request(1);
    world.run(310);
    world.request(1);
    world.work = COMPUTING;
    world.run(10_000);
    assert_eq!((world.serving(), world.launches.len()), (1, 1));
}

#[test]
fn passive_traffic_neither_wakes_nor_keeps_awake() {
    for scaling in KINDS_OF_SCALING {
        let mut world = World::new(scaling);
        world.run(1000);
        let refused = world.arrive(passive(), 1, SlotOutcome::Answered);
        assert_eq!(world.fates[refused], Fate::Refused(1000, Refusal::Asleep));

        world.request(1);
        let stream = world.arrive(passive(), HOUR, SlotOutcome::Answered);
        for _ in 0..40 {
            world.run(100);
            world.arrive(passive(), 1, SlotOutcome::Answered);
        }
        assert!(matches!(world.fates[stream], Fate::Served(..)), "{scaling}");
        assert!(matches!(world.fates.last(), Some(Fate::Refused(_, Refusal::Asleep))), "{scaling}");
        assert!(world.engine.instances().iter().all(|instance| instance.in_flight == 0), "{scaling}");
    }
}

#[test]
fn a_passive_request_that_waits_for_a_slot_keeps_nothing_awake() {
    for scaling in ["idle_timeout: 1s", "basic_scaling: {max_instances: 1, idle_timeout: 1s}\nexclusive: false"] {
        let mut world = World::new(&format!("{scaling}\nmax_concurrent_requests: 1"));
        world.request(1);
        world.arrive(passive(), HOUR, SlotOutcome::Answered);
        let waiter = world.arrive(passive(), HOUR, SlotOutcome::Answered);
        world.run(5000);
        assert!(matches!(world.fates[waiter], Fate::Refused(_, Refusal::Asleep)), "{scaling}");
        assert_eq!((world.states().len(), world.launches.len()), (0, 1), "{scaling}");
    }
}

#[test]
fn slots_that_streams_hold_call_for_a_second_instance_that_stays() {
    for stream in [Arrival::default(), passive()] {
        for gap in [200, 1000, 5000] {
            let mut world = World::new("automatic_scaling: {max_instances: 5, max_concurrent_requests: 10}");
            world.request(5);
            world.run(1000);
            for _ in 0..10 {
                world.arrive(stream, HOUR, SlotOutcome::Answered);
            }
            for _ in 0..100 {
                world.run(gap);
                world.request(5);
            }
            assert!(world.launches.len() <= 3, "{:?}", world.launches);
            assert_eq!(world.serving(), 2);
        }
    }
}

#[test]
fn a_start_that_is_overdue_after_a_pause_gets_its_time_again_once() {
    for boot in [Some(1500), None] {
        let mut world = World::new("start_timeout: 2s\npending_timeout: 1s");
        world.app.boot = None;
        let request = world.request(1);
        world.now = world.now + ms(HOUR);
        world.act(Engine::tick);
        world.run(boot.unwrap_or(2000));
        if boot.is_some() {
            world.report(InstanceId(1), InstanceReport::Listening);
            assert_eq!(world.fates[request], Fate::Served(HOUR + 1500, 1));
        } else {
            assert!(world.engine.is_failing());
        }
    }
}
