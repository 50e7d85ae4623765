//! Put a service to sleep, send it a request, and see where the time went.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use serde::Serialize;
use tokio::task::{JoinSet, LocalSet};

use crate::client::{Answer, Call, Client, Lane};
use crate::compare::Samples;
use crate::report::progress_bar;
use crate::server_timing::ColdTiming;
use crate::threshold::Figures;
use crate::{Control, Spread, Wake};

/// Their median is what a warm response costs.
const WARM_REQUESTS: usize = 3;

pub struct Plan {
    pub call: Call,
    pub runs: usize,
    /// Requests sent together in each run.
    pub burst: usize,
    pub timeout: Duration,
    /// Whether to measure thaws as well.
    pub has_standby: bool,
}

/// The parts of a cold request's time to its response head, which add up to `total`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Phases<T> {
    pub queued: T,
    pub spawn: T,
    pub boot: T,
    pub prepare: T,
    pub load: T,
    pub response: T,
    pub proxy: T,
    pub total: T,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub target: String,
    pub runs: usize,
    pub duration_s: f64,
    pub requests: u64,
    /// Answers with a status of 400 or more.
    pub errors: u64,
    /// From sending to the response head, for every request.
    pub latency_ms: Spread,
    pub warm_ms: Spread,
    pub phases_ms: Phases<Spread>,
    /// Measured apart from all the above, for a service with standby.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thaw: Option<Thaws>,
    pub warnings: Vec<String>,
    pub samples: Samples,
    pub each_ms: Vec<Phases<f64>>,
}

#[derive(Debug, Serialize)]
pub struct Thaws {
    pub latency_ms: Spread,
    pub warm_ms: Spread,
}

impl<T: Copy> Phases<T> {
    /// Each phase's name, meaning and value.
    pub fn rows(&self) -> [(&'static str, &'static str, T); 8] {
        [
            ("queued", "waiting for a start to begin, or for a slot", self.queued),
            ("spawn", "making the process", self.spawn),
            ("boot", "until the app listened", self.boot),
            ("prepare", "the start or warmup request", self.prepare),
            ("load", "the first response, beyond a warm one", self.load),
            ("response", "what a warm response takes", self.response),
            ("proxy", "in and out of the proxy", self.proxy),
            ("total", "to the response head", self.total),
        ]
    }
}

impl Phases<f64> {
    fn split(total: f64, timing: ColdTiming, warm: f64) -> Self {
        let ColdTiming { queued, spawn, boot, prepare, app, .. } = timing;
        let response = app.min(warm);
        Self {
            queued,
            spawn,
            boot,
            prepare,
            load: app - response,
            response,
            proxy: total - queued - spawn - boot - prepare - app,
            total,
        }
    }

    fn spreads(each: &[Self]) -> Phases<Spread> {
        let [queued, spawn, boot, prepare, load, response, proxy, total] =
            std::array::from_fn(|row| Spread::of(each.iter().map(|phases| phases.rows()[row].2)));
        Phases { queued, spawn, boot, prepare, load, response, proxy, total }
    }
}

impl Summary {
    pub fn figures(&self) -> Figures {
        Figures {
            latency: self.latency_ms,
            requests: self.requests,
            errors: self.errors,
            rate: self.requests as f64 / self.duration_s,
        }
    }
}

#[derive(Default)]
struct Findings {
    each: Vec<Phases<f64>>,
    latencies: Vec<f64>,
    warm: Vec<f64>,
    samples: Samples,
    error_statuses: Vec<u16>,
}

pub async fn run(plan: Plan, proxy: &impl Control, interrupt: impl Future<Output = ()>) -> anyhow::Result<Summary> {
    let Plan { call, runs, burst, timeout, has_standby } = plan;
    let target = format!("{} {}", call.method, call.target.uri());
    let client = Rc::new(Client::connect(call).await?.0);
    let (mut findings, mut thaws) = (Findings::default(), Findings::default());
    let (began, bar) = (Instant::now(), progress_bar(runs as u64 * (1 + u64::from(has_standby))));
    let measure = async {
        // Thaws last, which leaves the reserve as it was found.
        for (wake, findings) in
            [(Wake::Cold, &mut findings), (Wake::Thaw, &mut thaws)].into_iter().take(1 + usize::from(has_standby))
        {
            for run in 1..=runs {
                proxy.sleep(wake).await.context("no run can start a process")?;
                findings.measure(&client, wake, burst, timeout).await.with_context(|| format!("run {run}"))?;
                bar.inc(1);
            }
        }
        anyhow::Ok(None)
    };
    let tasks = LocalSet::new();
    let interrupted = tokio::select! {
        finished = tasks.run_until(measure) => finished?,
        () = interrupt => Some("interrupted".to_owned()),
    };
    let Findings { each, latencies, warm, mut samples, error_statuses } = findings;
    samples.extend(thaws.samples.remove("total_ms").map(|times| ("thaw_ms".into(), times)));
    let odd_status =
        error_statuses.first().map(|status| format!("the app answered {status}; choose another request with --path"));
    Ok(Summary {
        target,
        runs: warm.len(),
        duration_s: began.elapsed().as_secs_f64(),
        requests: latencies.len() as u64,
        errors: error_statuses.len() as u64,
        latency_ms: Spread::of(latencies),
        warm_ms: Spread::of(warm),
        phases_ms: Phases::spreads(&each),
        thaw: has_standby.then(|| Thaws { latency_ms: Spread::of(thaws.latencies), warm_ms: Spread::of(thaws.warm) }),
        warnings: interrupted.into_iter().chain(odd_status).collect(),
        samples,
        each_ms: each,
    })
}

impl Findings {
    async fn measure(
        &mut self,
        client: &Rc<Client>,
        wake: Wake,
        burst: usize,
        timeout: Duration,
    ) -> anyhow::Result<()> {
        // Connecting is the client's time, not the cold start's.
        let mut lanes = Vec::new();
        for _ in 0..burst {
            lanes.push(client.open().await.context("cannot connect to the proxy")?);
        }
        let mut requests = JoinSet::new();
        for lane in lanes {
            let client = client.clone();
            requests.spawn_local(async move { timed(&client, &mut Some(lane), timeout).await });
        }
        let answers = requests.join_all().await.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
        ensure!(
            answers.iter().any(|(_, answer)| answer.cold.is_some_and(|timing| timing.thawed == (wake == Wake::Thaw))),
            "it was answered with {}, and no process started for it. The start failed (see `idlewake status`), other traffic woke \
             the service first, the proxy answers this path itself (choose another with --path), or server_timing is `never`",
            answers[0].1.status
        );

        let (mut lane, mut warm) = (Some(client.open().await?), [0.0; WARM_REQUESTS]);
        for time in &mut warm {
            *time = timed(client, &mut lane, timeout).await?.0;
        }
        warm.sort_by(f64::total_cmp);
        let warm = warm[WARM_REQUESTS / 2];

        let cold: Vec<_> =
            answers.iter().filter_map(|(total, answer)| Some(Phases::split(*total, answer.cold?, warm))).collect();
        for (name, _, spread) in Phases::spreads(&cold).rows() {
            self.samples.entry(format!("{name}_ms")).or_default().push(spread.mean);
        }
        self.each.extend(cold);
        self.warm.push(warm);
        self.latencies.extend(answers.iter().map(|(total, _)| total));
        self.error_statuses.extend(answers.iter().map(|(_, answer)| answer.status).filter(|status| *status >= 400));
        Ok(())
    }
}

/// In milliseconds: to the response's head.
async fn timed(client: &Client, lane: &mut Option<Lane>, timeout: Duration) -> anyhow::Result<(f64, Answer)> {
    let sent = Instant::now();
    let answer = tokio::time::timeout(timeout, client.send(lane)).await.context("no answer came within --timeout")?;
    let answer = answer.map_err(|kind| anyhow!("the request failed ({kind})"))?;
    Ok(((answer.head_came - sent).as_secs_f64() * 1e3, answer))
}
