//! Carries out a plan, while it shows progress and watches the proxy.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::task::LocalSet;

use super::pacing::Run;
use super::plan::{Pace, Plan};
use super::recorder::Recorder;
use super::series::plot_width;
use super::summary::{Observation, Summary};
use crate::Control;
use crate::client::Client;
use crate::report::progress_bar;

/// After an interrupt, how long requests in flight get to finish.
const INTERRUPT_GRACE: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// `interrupt` ends the run early, with a summary of what was done.
pub async fn run(
    plan: Plan,
    proxy: Option<&impl Control>,
    interrupt: impl Future<Output = ()>,
) -> anyhow::Result<Summary> {
    let Plan { call, pace, concurrency, timeout, csv } = plan;
    let description = format!("{} {}", call.method, call.target.uri());
    let open_loop = matches!(pace, Pace::Open(_));
    let span = match &pace {
        Pace::Open(arrivals) => arrivals.span,
        Pace::Closed(span) => *span,
    };
    let recorder = Recorder::new(span, csv.as_deref())?;
    let (client, lane) = Client::connect(call).await?;
    let run = Rc::new(Run::new(client, lane, recorder, timeout));

    let tasks = LocalSet::new();
    let mut observations = Vec::new();
    let stop = async {
        interrupt.await;
        run.stopping.set(true);
        let _ = tokio::time::timeout(INTERRUPT_GRACE, run.until_quiet()).await;
    };
    tasks
        .run_until(async {
            tokio::select! {
                () = run.clone().send(pace, concurrency) => {}
                () = stop => {}
                () = show_progress(&run, span) => {}
                () = observe(proxy, run.began, span, &mut observations) => {}
            }
        })
        .await;
    let elapsed = if run.stopping.get() { run.began.elapsed() } else { run.began.elapsed().max(span) };
    let mut summary = run.recorder.borrow_mut().summarize(elapsed);
    summary.target = description;
    summary.open_loop = open_loop;
    summary.proxy = observations;
    summary.warnings.extend(run.warnings(&summary, concurrency));
    Ok(summary)
}

async fn show_progress(run: &Run, span: Duration) {
    let bar = progress_bar(span.as_millis() as u64);
    loop {
        bar.set_position(run.began.elapsed().as_millis() as u64);
        bar.set_message(run.recorder.borrow().tally());
        tokio::time::sleep(PROGRESS_INTERVAL).await;
    }
}

/// Reads the proxy's gauges until that fails. It never returns, so that a failure does not end the run.
async fn observe(proxy: Option<&impl Control>, began: Instant, span: Duration, observations: &mut Vec<Observation>) {
    while let Some(proxy) = proxy
        && let Ok(gauges) = proxy.gauges().await
    {
        observations.push(Observation { at_s: began.elapsed().as_secs_f64(), gauges });
        tokio::time::sleep(plot_width(span) / 2).await;
    }
    std::future::pending().await
}
