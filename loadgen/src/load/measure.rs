//! A run of load, from its plan to its summary.

mod pacing;
mod recorder;
mod series;
mod summary;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::task::LocalSet;

pub use series::Window;
pub use summary::{Observation, Summary};

use crate::Control;
use crate::arrivals::Arrivals;
use crate::client::{Call, Client};
use crate::report::progress_bar;
use pacing::Run;
use recorder::Recorder;

/// After an interrupt, how long requests in flight get to finish.
const INTERRUPT_GRACE: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub struct Plan {
    pub call: Call,
    pub pace: Pace,
    /// The most requests in flight at once.
    pub concurrency: usize,
    pub timeout: Duration,
    /// A file to get a row for each request.
    pub csv: Option<PathBuf>,
}

pub enum Pace {
    /// Each request is sent when it is due, and timed from then, whatever became of the others.
    Open(Arrivals),
    /// Each lane sends its next request when its last is answered, for this long.
    Closed(Duration),
}

/// `interrupt` ends the run early, with a summary of what was done.
pub async fn run(
    plan: Plan,
    proxy: Option<&impl Control>,
    interrupt: impl Future<Output = ()>,
) -> anyhow::Result<Summary> {
    let Plan { call, pace, concurrency, timeout, csv } = plan;
    let description = format!("{} {}", call.method, call.target.uri());
    let (span, open_loop) = match &pace {
        Pace::Open(arrivals) => (arrivals.span, true),
        Pace::Closed(span) => (*span, false),
    };
    let recorder = RefCell::new(Recorder::new(span, csv.as_deref())?);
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
    (summary.target, summary.open_loop, summary.proxy) = (description, open_loop, observations);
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

async fn observe(proxy: Option<&impl Control>, began: Instant, span: Duration, observations: &mut Vec<Observation>) {
    while let Some(proxy) = proxy
        && let Ok(gauges) = proxy.gauges().await
    {
        observations.push(Observation { at_s: began.elapsed().as_secs_f64(), gauges });
        tokio::time::sleep(series::plot_width(span) / 2).await;
    }
    std::future::pending().await
}
