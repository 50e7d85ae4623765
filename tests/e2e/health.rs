use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use idlewake::version::Phase;
use rustix::process::Signal;

use crate::harness::*;

#[test]
fn readiness_gates_traffic_and_probes_are_no_activity() {
    let check = "readiness_check: {path: '/ready?sick_if=sick', check_interval_sec: 0.02}";
    let proxy = Setup::app("--single-threaded", &format!("{check}\nmax_concurrent_requests: 1\nidle_timeout: 3s"))
        .file("sick", "")
        .start();
    let mut pids = HashSet::new();
    for phase in [Phase::Preparing, Phase::Unready] {
        proxy.open("sick");
        eventually("it is out of rotation", || phase == Phase::Preparing || proxy.count(phase) == 1);
        let mut client = proxy.begin("/");
        eventually("the request waits", || proxy.version().pending == 1 && proxy.count(phase) == 1);
        std::fs::remove_file(proxy.path("sick")).unwrap();
        pids.insert(client.reply().pid());
    }
    assert_eq!(pids.len(), 1);
    proxy.wait_for_log("readiness check /ready?sick_if=sick: 500");
    proxy.wait_for_zero();
}

#[test]
fn an_instance_that_fails_its_liveness_check_is_replaced() {
    let check = "liveness_check: {path: /alive, check_interval_sec: 0.05, timeout_sec: 0.5, failure_threshold: 2, initial_delay_sec: 0}";
    let proxy = Proxy::app("", &format!("{check}\nstop_grace: 100ms"));
    let hung = proxy.get("/").pid();
    signal(hung, Signal::STOP);
    proxy.wait_for_log("it failed its liveness check");
    proxy.wait_for("booting", 2);
    assert!(proxy.get("/").pid() != hung && !exists(hung));
}

#[test]
fn recycling_never_leaves_the_pool_short() {
    let proxy = Proxy::app("--boot 100", "manual_scaling: {instances: 3}\nmax_requests: 100");
    eventually("all serve", || proxy.count(Phase::Serving) == 3);
    let mut pids = HashSet::new();
    eventually("each was replaced twice", || {
        pids.extend(
            in_parallel(3, |number| {
                (0..10).map(|_| proxy.get_from(&format!("{number}.localhost"), "/").pid()).collect::<Vec<_>>()
            })
            .concat(),
        );
        let instances = proxy.version().instances;
        let count = |phases: &[Phase]| instances.iter().filter(|instance| phases.contains(&instance.state)).count();
        assert!(count(&[Phase::Serving]) == 3 && count(&[Phase::Booting, Phase::Preparing]) <= 1);
        pids.len() >= 9
    });
}

#[test]
fn with_instances_killed_under_load_nothing_repeatable_fails_and_no_post_is_repeated() {
    let proxy = Proxy::app("--one-write", "automatic_scaling: {min_instances: 3, max_instances: 3}");
    let done = AtomicBool::new(false);
    let answered_posts = in_parallel(7, |role| {
        if role == 0 {
            let mut random = fastrand::Rng::with_seed(4);
            for _ in 0..8 {
                pace(1000);
                let serving = proxy.version().instances.into_iter().filter(|instance| instance.state == Phase::Serving);
                signal(random.choice(serving.collect::<Vec<_>>()).unwrap().pid.unwrap(), Signal::KILL);
            }
            done.store(true, Relaxed);
        }
        let mut client = proxy.connect();
        let turns = (0..).take_while(|_| !done.load(Relaxed)).map(|turn| format!("/{role}/{turn}?sleep=5"));
        let mut send = |target: &String| {
            if role % 2 == 0 { client.get(target).ok().status } else { client.post(target, b"x").status }
        };
        turns.filter(|target| send(target) == 200 && role % 2 == 1).collect::<Vec<_>>()
    });
    let mut delivered = HashSet::new();
    assert!(
        proxy.story().into_iter().filter(|event| event.starts_with("POST")).all(|post| delivered.insert(post)),
        "a POST came twice"
    );
    assert!(answered_posts.concat().iter().all(|target| delivered.contains(&format!("POST {target}"))));
    assert!(delivered.len() > 100 && proxy.noted("booting") >= 10);
}
