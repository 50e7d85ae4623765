use super::world::{Fate, World};
use crate::engine::*;

#[test]
fn the_older_of_the_two_heads_goes_first() {
    let mut world = World::new("manual_scaling: {instances: 1, max_concurrent_requests: 1}");
    world.run(200);
    for number in [None, Some(0), None, Some(0)] {
        world.request_to(number, 100, SlotOutcome::Answered);
    }
    world.run(1000);
    assert_eq!(world.fates, [200, 300, 400, 500].map(|at| Fate::Served(at, 0)));
}

#[test]
fn a_full_queue_refuses_at_once_and_a_leaver_frees_a_place() {
    let mut world = World::new("max_pending_requests: 2");
    let requests = world.burst(3, 10);
    assert_eq!(world.fates[requests[2]], Fate::Refused(0, Refusal::QueueFull));
    world.cancel(requests[0]);
    let next = world.request(10);
    world.run(200);
    assert_eq!(world.fates[next], Fate::Served(100, 1));
}

#[test]
fn a_request_waits_ten_seconds_behind_a_busy_pool() {
    let mut world =
        World::new("automatic_scaling: {max_instances: 1, max_concurrent_requests: 1, min_pending_latency: 2s}");
    world.request(60_000);
    world.run(1000);
    let late = world.request(10);
    world.run(20_000);
    assert_eq!(world.fates[late], Fate::Refused(13_000, Refusal::PendingTimeout));
}

#[test]
fn a_backlog_outlasts_a_slow_start() {
    let mut world = World::new("max_concurrent_requests: 1");
    world.app.boot = Some(40_000);
    world.burst(2, 500);
    world.run(50_000);
    assert_eq!(world.fates, [Fate::Served(40_000, 1), Fate::Served(40_500, 1)]);
}

#[test]
fn a_returning_request_keeps_its_age() {
    let mut world = World::new("max_concurrent_requests: 1\nmax_pending_requests: 1");
    world.request(500);
    world.run(200);
    world.request(10);
    let again = Arrival { returning_since: Some(Time::ZERO), ..Arrival::default() };
    let Admission::Queued(ticket) = world.engine.admit(world.now, again) else { panic!("not queued") };
    world.engine.report(world.now, InstanceId(1), InstanceReport::Exited);
    world.engine.report(world.now, InstanceId(2), InstanceReport::Listening);
    let mut actions = std::iter::from_fn(|| world.engine.next_action());
    assert!(actions.any(|action| matches!(action, Action::Grant(granted, _) if granted == ticket)));
}

#[test]
fn a_numbered_instance_restarts_in_place_and_keeps_its_queue() {
    let mut world = World::new("manual_scaling: {instances: 2, max_concurrent_requests: 1}");
    world.run(200);
    world.request_to(Some(1), 5000, SlotOutcome::Abandoned);
    let queued = world.request_to(Some(1), 10, SlotOutcome::Answered);
    world.crash(world.engine.instances()[1].id);
    let missing = world.request_to(Some(2), 10, SlotOutcome::Answered);
    world.run(500);
    assert_eq!(world.fates[queued], Fate::Served(310, 1));
    assert_eq!(world.fates[missing], Fate::Refused(200, Refusal::NoSuchInstance));
}

#[test]
fn a_worker_gets_the_instance_whose_connection_it_holds() {
    let mut world = World::new("manual_scaling: {instances: 2, max_concurrent_requests: 1}");
    world.run(200);
    let mut serve = |number, worker| {
        let Admission::Granted(slot) = world.engine.admit(world.now, Arrival { number, worker, ..Arrival::default() })
        else {
            panic!("no slot")
        };
        let instance = slot.instance;
        world.engine.release(world.now, slot, SlotOutcome::Answered, worker);
        instance
    };
    let held = [serve(Some(0), 0), serve(Some(1), 1)];
    assert_eq!([serve(None, 0), serve(None, 1)], held);
}

#[test]
fn a_sticky_request_waits_for_its_instance_and_joins_the_rest_if_that_ends() {
    let mut world = World::new("automatic_scaling: {min_instances: 2, max_instances: 2, max_concurrent_requests: 1}");
    world.run(200);
    world.request(5000);
    let sticky = Arrival { sticky: Some(1), ..Arrival::default() };
    let Admission::Queued(ticket) = world.engine.admit(world.now, sticky) else { panic!("not queued") };
    world.engine.report(world.now, InstanceId(1), InstanceReport::Exited);
    let mut actions = std::iter::from_fn(|| world.engine.next_action());
    assert!(actions.any(
        |action| matches!(action, Action::Grant(granted, slot) if granted == ticket && slot.instance == InstanceId(2))
    ));
}

#[test]
fn under_lasting_overload_what_would_time_out_is_refused_at_once_and_every_slot_stays_busy() {
    let mut world = World::new("max_concurrent_requests: 1");
    for _ in 0..15_000 {
        world.request(20);
        world.run(2);
    }
    world.run(20_000);
    let late = world.fates.iter().skip(1000).filter(|fate| matches!(fate, Fate::Refused(_, Refusal::PendingTimeout)));
    let served = world.fates.iter().filter(|fate| matches!(fate, Fate::Served(..30_000, _)));
    assert_eq!((late.count(), served.count()), (0, 1495));
}
