use super::world::{Fate, World, ms};
use crate::engine::*;

#[test]
fn stopping_goes_step_by_step_each_with_a_limit() {
    let mut world = World::new("runtime: go122\nmanual_scaling: {instances: 1}");
    world.app.stop_request = None;
    world.app.exit = None;
    world.run(1000);
    world.request(100_000);
    let goal = world.command(Command::Stop).unwrap();
    world.run(62_001);
    let expected = [
        (1000, Order::Drain(RetireReason::Stop)),
        (31_000, Order::AskToStop),
        (61_000, Order::Terminate),
        (63_000, Order::Kill),
    ];
    assert_eq!(world.orders[2..], expected);
    assert!(world.engine.has_reached(goal));
}

#[test]
fn scale_in_waits_for_a_request_however_long() {
    let mut world = World::new("manual_scaling: {instances: 2}");
    world.run(1000);
    world.request_to(Some(1), 500_000, SlotOutcome::Answered);
    world.command(Command::Scale { instances: 1 }).unwrap();
    world.run(600_000);
    assert_eq!(world.orders[4..6], [(1000, Order::Drain(RetireReason::Scale)), (501_000, Order::AskToStop)]);
    assert_eq!(world.engine.instances()[0].id, InstanceId(1));
}

#[test]
fn a_failed_or_endless_warmup_still_serves() {
    for (preparation, served_at) in [(Some((50, 500)), 150), (None, 60_000)] {
        let mut world = World::new("inbound_services: [warmup]");
        world.app.preparation = preparation;
        world.request(1);
        world.run(61_000);
        assert_eq!(world.fates, [Fate::Served(served_at, 1)]);
    }
}

#[test]
fn a_failed_start_is_retried_at_once_and_then_with_capped_back_off() {
    let mut world = World::new("manual_scaling: {instances: 1}\nexclusive: false");
    world.app.boot = Some(0);
    world.app.preparation = Some((0, 500));
    world.run(20_000);
    let times: Vec<_> = world.launches.iter().map(|(at, _)| *at).collect();
    assert_eq!(times, [0, 0, 250, 750, 1750, 3750, 7750, 12_750, 17_750]);
    world.request(1);
    assert_eq!(world.fates, [Fate::Refused(20_000, Refusal::BackingOff { retry_in: ms(2750) })]);
    world.app.preparation = Some((0, 404));
    world.run(2750);
    assert_eq!(world.serving(), 1);
}

#[test]
fn a_worker_is_left_alone_but_is_no_capacity() {
    let mut world = World::new("basic_scaling: {max_instances: 2, idle_timeout: 1s}");
    world.app.preparation = None;
    world.request(1);
    world.run(59_000);
    world.app.preparation = Some((10, 200));
    world.run(3_600_000);
    assert_eq!(world.fates, [Fate::Served(60_110, 1)]);
    assert_eq!(world.states(), [State::Working]);
}

#[test]
fn an_app_that_never_listens_is_ended() {
    let mut world = World::new("start_timeout: 5s");
    world.app.boot = None;
    world.request(1);
    world.run(6000);
    assert_eq!(world.fates, [Fate::Refused(5000, Refusal::BackingOff { retry_in: ms(250) })]);
    assert!(world.engine.instances().is_empty());
}

#[test]
fn an_exclusive_successor_waits_for_the_exit() {
    for (exclusive, served_at) in [(true, 15_200), (false, 1100)] {
        let mut world = World::new(&format!("idle_timeout: 0\nstop_grace: 1m\nexclusive: {exclusive}"));
        world.app.exit = Some(15_000);
        world.request(0);
        world.run(1000);
        let next = world.request(1);
        world.run(20_000);
        assert_eq!(world.fates[next], Fate::Served(served_at, 2));
    }
}

#[test]
fn a_timeout_ends_only_an_instance_that_answers_nothing() {
    for (others_answered, left) in [(true, 1), (false, 0)] {
        let mut world = World::new("");
        world.request_to(None, 1000, SlotOutcome::TimedOut);
        world.run(500);
        if others_answered {
            world.request(1);
        }
        world.run(1000);
        assert_eq!(world.engine.instances().len(), left);
    }
}

#[test]
fn commands_refuse_what_cannot_be_done() {
    let mut world = World::new("automatic_scaling: {min_instances: 2}");
    assert_eq!(world.command(Command::Sleep { all: false }), Err(CommandError::HasMinimum(2)));
    assert_eq!(world.command(Command::Scale { instances: 3 }), Err(CommandError::NotManual));
    world.command(Command::Stop).unwrap();
    assert_eq!(world.command(Command::Wake), Err(CommandError::Stopped));
}

#[test]
fn waking_gives_a_whole_idle_timeout() {
    for yaml in ["idle_timeout: 1s", "basic_scaling: {max_instances: 1, idle_timeout: 1s}"] {
        let mut world = World::new(yaml);
        world.app.boot = Some(5000);
        let goal = world.command(Command::Wake).unwrap();
        world.run(5900);
        assert!(world.engine.has_reached(goal));
        world.command(Command::Wake).unwrap();
        world.run(900);
        assert_eq!(world.serving(), 1);
        world.run(200);
        assert_eq!(world.serving(), 0);
    }
}
