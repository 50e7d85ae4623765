use idlewake::cron::JobStatus;
use rustix::process::Signal;

use crate::harness::*;

fn jobs(proxy: &Proxy) -> Vec<JobStatus> {
    serde_json::from_str(&proxy.cli("cron list --json")).unwrap()
}

/// Leaves the state as if the proxy had been down when every job fell due.
fn restart_overdue(proxy: &mut Proxy) {
    eventually("the schedule is stored", || {
        let database = rusqlite::Connection::open(proxy.path("state/state.db")).unwrap();
        database.query_row("SELECT count(*) FROM cron_jobs", [], |row| row.get(0)) == Ok(1)
    });
    signal(proxy.pid(), Signal::KILL);
    proxy.wait_for_exit();
    let database = rusqlite::Connection::open(proxy.path("state/state.db")).unwrap();
    database
        .execute("UPDATE cron_jobs SET memory = json_set(memory, '$.next_run', '2020-01-01T00:00:00Z')", [])
        .unwrap();
    proxy.restart();
}

#[test]
fn a_job_wakes_its_service_passes_admin_and_never_overlaps_itself() {
    let proxy = Proxy::project(
        "services:
  default: {entrypoint: ./app, handlers: [{url: /user, script: auto, login: required}]}
  tasks: {entrypoint: ./app, handlers: [{url: /.*, script: auto, login: admin}]}
dispatch: [{url: '*/dispatched', service: tasks}]
cron:
- {url: '/a?gate=go', schedule: every 5 hours, target: tasks}
- {url: /dispatched, schedule: every 5 hours, target: default}
- {url: /user, schedule: every 5 hours}
- {url: '/?status=302', schedule: every 5 hours}",
    );
    let services: Vec<_> = jobs(&proxy).into_iter().map(|job| job.service.unwrap().to_string()).collect();
    assert_eq!(services, ["tasks", "tasks", "default", "default"]);
    let mut first = proxy.command("cron run 1").spawn().unwrap();
    proxy.wait_for("GET /a?gate=go", 1);
    assert!(proxy.cli_error("cron run /a?gate=go").contains("running now"));
    proxy.open("go");
    assert!(first.wait().unwrap().success());
    assert_eq!(proxy.noted("from cron"), 1);
    assert!(proxy.cli_error("cron run 3").contains("login: required"));
    assert!(proxy.cli_error("cron run 4").contains("302"));
    assert!(proxy.cli_error("cron run 5").contains("no job"));
}

#[test]
fn the_next_run_survives_a_restart_and_a_missed_one_is_made_up_for_with_its_retries() {
    let cron = "cron: [{url: '/?status=500', schedule: every 5 hours, retry_parameters: {job_retry_limit: 2}}]";
    let mut proxy = Setup::app("", "").file("cron.yaml", cron).start();
    restart_overdue(&mut proxy);
    eventually("it is due again", || jobs(&proxy)[0].record.next_run > Some(jiff::Timestamp::now()));
    let before = jobs(&proxy).remove(0).record;
    assert_eq!((proxy.noted("GET /?status=500"), before.last_run.unwrap().succeeded), (3, false));
    signal(proxy.pid(), Signal::TERM);
    proxy.wait_for_exit();
    proxy.restart();
    assert_eq!(jobs(&proxy)[0].record.next_run, before.next_run);
}

#[test]
fn a_removed_job_is_not_retried() {
    let cron = "cron: [{url: '/?status=500', schedule: every 5 hours, retry_parameters: {job_age_limit: 1d, min_backoff_seconds: 0.05, max_backoff_seconds: 0.05}}]";
    let mut proxy = Setup::app("", "").file("cron.yaml", cron).start();
    restart_overdue(&mut proxy);
    proxy.wait_for("GET /?status=500", 2);
    std::fs::remove_file(proxy.path("cron.yaml")).unwrap();
    proxy.cli("reload");
    let runs = proxy.noted("GET /?status=500");
    holds_for(400, "at most the run under way follows", || proxy.noted("GET /?status=500") <= runs + 1);
}

#[test]
fn a_job_for_a_worker_is_refused_and_one_whose_target_becomes_a_worker_fails() {
    let worker = "{entrypoint: sleep 600, http: false, manual_scaling: {instances: 1}}";
    let job = "cron: [{url: /job, schedule: every 1 hours}]";
    let direct = format!("services: {{default: {worker}}}\n{job}");
    let dispatched = format!(
        "services: {{default: {{entrypoint: ./app}}, w: {worker}}}\n{job}\ndispatch: [{{url: '*/job', service: w}}]"
    );
    let mut proxy = Proxy::project(&format!("services: {{default: {{entrypoint: ./app}}}}\n{job}"));
    for yaml in [&direct, &dispatched] {
        assert!(Setup::new("idlewake.yaml", yaml).refusal().contains("`http: false`"));
        proxy.write("other/idlewake.yaml", yaml);
        assert!(proxy.cli_error("check other").contains("idlewake.yaml:2: this job is a request to"));
    }
    let good = std::fs::read_to_string(proxy.path("idlewake.yaml")).unwrap();
    proxy.write("idlewake.yaml", &direct);
    assert!(proxy.cli_error("reload").contains("`http: false`"));
    proxy.write("idlewake.yaml", &good);

    proxy.write("other/idlewake.yaml", &format!("services: {{default: {worker}}}"));
    proxy.cli("deploy other");
    restart_overdue(&mut proxy);
    eventually("the run has failed", || {
        jobs(&proxy)[0].record.last_run.as_ref().is_some_and(|run| run.result.contains("`http: false`"))
    });
    signal(proxy.pid(), Signal::TERM);
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn a_command_runs_in_its_targets_environment_with_a_time_limit_and_never_overlaps_itself() {
    let proxy = Proxy::project(
        "services:
  default: {entrypoint: ./app}
  worker: {entrypoint: sleep 600, http: false, env_variables: {WORD: hello}}
  db: {entrypoint: ./app, protocol: tcp}
dispatch: [{url: '*/*', service: default}]
cron:
- {command: 'echo $WORD; until [ -e go ]; do sleep 0.02; done', schedule: '30 2 * * *', target: worker}
- {command: 'echo $GAE_SERVICE is full; exit 3', schedule: '@daily', target: db}
- {command: sleep 600, timeout: 200ms, schedule: '@yearly'}",
    );
    let mut first = proxy.command("cron run 1").spawn().unwrap();
    proxy.wait_for_log("worker/v1 | hello");
    assert!(proxy.cli_error("cron run 1").contains("running now"));
    proxy.open("go");
    assert!(first.wait().unwrap().success());
    assert!(proxy.cli_error("cron run 2").contains("exit status 3\n  | db is full"));
    assert!(proxy.cli_error("cron run 3").contains("its timeout of 200"));
    let list = proxy.cli("cron list");
    assert!(list.contains("sleep 600") && list.contains("exit status 3") && list.lines().count() == 4, "{list}");
    proxy.cli("stop worker");
    assert!(proxy.cli_error("cron run 1").contains("is stopped"));
}

#[test]
fn a_missed_command_is_made_up_for_and_tried_until_it_succeeds() {
    let cron = "cron:
- command: echo 1 tried >>journal; [ $(wc -l <journal) = 3 ]
  schedule: '@yearly'
  retry_parameters: {job_retry_limit: 5}";
    let mut proxy = Setup::app("", "").file("cron.yaml", cron).start();
    restart_overdue(&mut proxy);
    eventually("it is due again", || jobs(&proxy)[0].record.next_run > Some(jiff::Timestamp::now()));
    assert_eq!(proxy.noted("tried"), 3);
}

#[test]
fn a_job_or_a_release_that_cannot_work_is_refused_with_its_remedy() {
    let proxy = Proxy::app("", "");
    let cases = [
        ("", "{url: /, command: x, schedule: '@daily'}", "keep one"),
        ("", "{schedule: '@daily'}", "or a `command`"),
        ("", "{url: /, timeout: 1m, schedule: '@daily'}", "only for a `command`"),
        ("", "\n  command: x\n  schedule: */5 * * * *", "quote a value"),
        ("", "\n  command: x\n  schedule: @daily", "quote a value"),
        ("launcher: nomad", "{command: x, schedule: '@daily'}", "runs on Nomad"),
        ("launcher: nomad, release: x", "{url: /, schedule: '@daily'}", "cannot work on Nomad"),
    ];
    for (settings, job, remedy) in cases {
        proxy.write(
            "other/idlewake.yaml",
            &format!("services: {{default: {{entrypoint: sh, {settings}}}}}\ncron:\n- {job}"),
        );
        let error = proxy.cli_error("check other");
        assert!(error.contains(remedy), "{error}");
    }
}
