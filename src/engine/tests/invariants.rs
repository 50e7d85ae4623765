//! What must hold whatever arrives, leaves or crashes.

use std::sync::{Arc, LazyLock};

use proptest::prelude::*;

use super::world::{Fate, World};
use crate::config::{Scaling, Service};
use crate::engine::instance::Purpose;
use crate::engine::*;
use crate::testing::{seeded, service};

static SERVICES: LazyLock<Vec<Arc<Service>>> = LazyLock::new(|| {
    let blocks = [
        "idle_timeout: 300ms\nmax_concurrent_requests: 2",
        "automatic_scaling: {max_instances: 4, max_concurrent_requests: 1, idle_timeout: 200ms}",
        "automatic_scaling: {min_instances: 1, max_instances: 5, max_concurrent_requests: 3, idle_timeout: 0}\ninbound_services: [warmup]",
        "automatic_scaling: {min_idle_instances: 1, max_idle_instances: 2, max_instances: 6, max_concurrent_requests: 2, min_pending_latency: 30ms, max_pending_latency: 200ms}",
        "basic_scaling: {max_instances: 3, idle_timeout: 150ms, max_concurrent_requests: 2}",
        "basic_scaling: {max_instances: 2, idle_timeout: 50ms, max_concurrent_requests: 1}\nexclusive: true\nmemory: 1MB",
        "standby: 1\nidle_timeout: 100ms\nmax_requests: 9",
        "standby: 2\nautomatic_scaling: {max_instances: 4, max_concurrent_requests: 1, idle_timeout: 200ms}\nmax_age: 2s\nmemory: 1MB",
        "standby: 1\nbasic_scaling: {max_instances: 3, idle_timeout: 150ms, max_concurrent_requests: 2}\nmax_requests: 5\nliveness_check: {failure_threshold: 1}",
        "automatic_scaling: {min_instances: 2, max_instances: 3}\nmax_requests: 4\nreadiness_check: {failure_threshold: 1, success_threshold: 1}",
        "automatic_scaling: {max_instances: 5, max_concurrent_requests: 2, idle_timeout: 300ms, rules: [{metric: queue_length, above: 1, add: 2, window: 200ms}, {metric: concurrency, below: 2, remove: 50%, window: 300ms}]}",
        "automatic_scaling: {max_instances: 6, max_concurrent_requests: 3, idle_timeout: automatic, target_latency: 200ms}",
        "manual_scaling: {instances: 2, max_concurrent_requests: 1}",
    ];
    let limits = "max_pending_requests: 12\npending_timeout: 1s\nstart_timeout: 2s\nstop_path: /bye\nstop_timeout: 1s\nstop_grace: 300ms";
    blocks.iter().map(|block| Arc::new(service(&format!("{block}\n{limits}")))).collect()
});

#[derive(Clone, Debug)]
enum Step {
    Arrive { count: usize, number: Option<u32>, takes: u64, outcome: SlotOutcome },
    Cancel(prop::sample::Index),
    InstanceReport(prop::sample::Index, InstanceReport),
    Behave { boot: Option<u64>, exits: bool, preparation: Option<(u64, u16)>, exit: Option<u64> },
    Command(Command),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    use prop::option::weighted;
    use prop::sample::select;
    let outcome = prop_oneof![8 => Just(SlotOutcome::Answered), 2 => select(&[SlotOutcome::Abandoned, SlotOutcome::Unreachable, SlotOutcome::TimedOut][..])];
    let preparation = weighted(0.8, (0..200u64, select(&[200u16, 200, 404, 500][..])));
    let commands = [
        Command::Sleep { all: false },
        Command::Sleep { all: true },
        Command::Wake,
        Command::Stop,
        Command::Start,
        Command::Start,
        Command::Scale { instances: 1 },
        Command::Scale { instances: 3 },
    ];
    let checks = [CheckKind::Readiness, CheckKind::Liveness]
        .map(|kind| [CheckResult::Passed, CheckResult::Failed].map(|result| InstanceReport::Checked(kind, result)));
    let reports = [
        checks.as_flattened(),
        &[InstanceReport::Exited; 4],
        &[InstanceReport::Measured(Usage { memory: 2 << 20, ..Usage::default() })],
    ]
    .concat();
    prop_oneof![
        8 => (1..8usize, weighted(0.3, 0..4u32), 0..600u64, outcome).prop_map(|(count, number, takes, outcome)| Step::Arrive { count, number, takes, outcome }),
        2 => any::<prop::sample::Index>().prop_map(Step::Cancel),
        4 => (any::<prop::sample::Index>(), select(reports)).prop_map(|(which, report)| Step::InstanceReport(which, report)),
        1 => (weighted(0.9, 1..400u64), prop::bool::weighted(0.2), preparation, weighted(0.8, 0..400u64))
            .prop_map(|(boot, exits, preparation, exit)| Step::Behave { boot, exits, preparation, exit }),
        1 => select(commands.to_vec()).prop_map(Step::Command),
        8 => (0..400u64).prop_map(Step::Wait),
    ]
}

fn check(world: &World) {
    let engine = &world.engine;
    let (service, instances) = (&engine.service, engine.instances());
    assert!(world.busy.values().all(|busy| *busy <= service.slots), "slots exceeded");
    assert!(engine.deadline().is_none_or(|deadline| deadline >= world.now), "a deadline was missed");

    let active = || instances.iter().filter(|instance| !instance.state.is_leaving());
    let successors = active().filter(|instance| instance.purpose == Purpose::Successor).count();
    let max = engine.scaling().max_instances() as usize;
    assert!(if service.exclusive { instances.len() } else { active().count() - successors } <= max, "over the maximum");
    assert!(successors <= 1 && engine.count(Instance::is_reserve) <= service.standby);
    let held_back = |number| engine.backoffs.until(number) >= world.now && engine.deadline().is_some();
    let minimum = match engine.scaling() {
        Scaling::Automatic(automatic) => automatic.regime.min_instances,
        Scaling::Basic(_) => 0,
        Scaling::Manual { instances } => *instances,
    };
    assert!(
        engine.is_stopped() || active().count() >= minimum as usize || (0..minimum).any(held_back),
        "under the minimum"
    );

    for fate in &world.fates {
        let Fate::Waiting(Ticket { number, .. }) = *fate else { continue };
        assert!(engine.waiting(number) <= service.limits.max_pending_requests);
        let candidates = || instances.iter().filter(|instance| instance.matches(number));
        assert!(
            !candidates().any(|instance| instance.is_serving() && instance.in_flight < service.slots),
            "waits beside a free slot"
        );
        assert!(
            !candidates().any(|instance| instance.state == State::Frozen)
                || candidates().any(|instance| instance.state.is_coming()),
            "waits beside a frozen instance"
        );
        let due = service.exclusive && candidates().next().is_some();
        assert!(due || candidates().any(|instance| !instance.state.is_leaving()), "waits for nothing");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_engine_keeps_its_promises(service in 0..SERVICES.len(), steps in prop::collection::vec(step(), 1..120)) {
        let mut world = World::of(SERVICES[service].clone());
        world.run(1);
        for step in steps {
            match step {
                Step::Arrive { count, number, takes, outcome } => for _ in 0..count {
                    world.request_to(number.filter(|_| world.engine.scaling().is_numbered()), takes, outcome);
                },
                Step::Cancel(which) if !world.fates.is_empty() => world.cancel(world.fates.len() - 1 - which.index(world.fates.len().min(8))),
                Step::InstanceReport(which, report) if !world.engine.instances().is_empty() => world.report(which.get(world.engine.instances()).id, report),
                Step::Behave { boot, exits, preparation, exit } => {
                    (world.app.boot, world.app.exits_on_boot, world.app.preparation) = (boot, exits, preparation);
                    (world.app.stop_request, world.app.exit) = (exit, exit);
                }
                Step::Command(command) => _ = world.command(command),
                Step::Wait(millis) => world.run_watching(millis, check),
                Step::Cancel(_) | Step::InstanceReport(..) => {}
            }
            check(&world);
        }
        world.run_watching(4000, check);
        prop_assert!(!world.fates.iter().any(|fate| matches!(fate, Fate::Waiting(_))), "a request never ended");
        world.command(Command::Stop).unwrap();
        world.run_watching(4000, check);
        prop_assert!(world.engine.instances().is_empty() && world.engine.deadline().is_none());
    }
}
