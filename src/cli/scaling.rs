//! `idlewake explain`, `metric` and `record`

use std::io::{self, Write};
use std::time::Duration;

use idlewake_loadgen::report::{figure, table};

use super::measure::interrupt;
use super::values::positive_duration;
use crate::admin::{AdminClient, MetricValue, Selector};

#[derive(clap::Args)]
pub struct ExplainArgs {
    #[arg(value_name = "SERVICE[/VERSION]")]
    target: Selector,
    /// Also show forecast against actual load, for the last day and the next hour
    #[arg(long)]
    forecast: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct MetricArgs {
    #[arg(value_name = "SERVICE[/VERSION]")]
    target: Selector,
    /// As declared under `metrics`
    name: String,
    #[arg(allow_negative_numbers = true)]
    value: f64,
}

#[derive(clap::Args)]
pub struct RecordArgs {
    #[arg(value_name = "SERVICE[/VERSION]")]
    target: Selector,
    /// How long to go on [default: until Ctrl-C]
    #[arg(short, long, value_name = "D", value_parser = positive_duration)]
    duration: Option<Duration>,
    /// The width of a bin
    #[arg(long, value_name = "D", default_value = "1s", value_parser = positive_duration)]
    bin: Duration,
}

pub async fn explain(args: ExplainArgs, admin: &AdminClient) -> anyhow::Result<()> {
    let explanation = admin.explain(args.target).await?;
    if args.json {
        return super::print_json(&explanation);
    }
    let out = &mut io::stdout();
    writeln!(out, "{}\n{}", explanation.id, explanation.lines.join("\n"))?;
    if let Some(last) = &explanation.last_decision {
        writeln!(out, "Last decision: {last}")?;
    }
    if args.forecast {
        anyhow::ensure!(
            !explanation.forecast.is_empty(),
            "it makes no forecast; set `predictive: forecast_only` under automatic_scaling"
        );
        let cell = |load: Option<f64>| load.map_or("-".into(), figure);
        let known = explanation.forecast.iter().filter(|point| point.forecast.or(point.actual).is_some());
        writeln!(out, "\nLoad, in instances kept fully busy:")?;
        table::print(
            out,
            ["from", "forecast", "actual"],
            known.map(|point| [point.time.to_string(), cell(point.forecast), cell(point.actual)]),
        )?;
    }
    Ok(())
}

pub async fn metric(MetricArgs { target, name, value }: MetricArgs, admin: &AdminClient) -> anyhow::Result<()> {
    anyhow::ensure!(value.is_finite(), "the value must be a finite number");
    admin.set_metric(&MetricValue { target, name, value }).await
}

pub async fn record(args: RecordArgs, admin: &AdminClient) -> anyhow::Result<()> {
    let requests = async || {
        anyhow::Ok(
            admin.status(Some(args.target.clone())).await?.versions.iter().map(|version| version.requests).sum::<u64>(),
        )
    };
    let rows = async {
        let (mut before, began) = (requests().await?, tokio::time::Instant::now());
        writeln!(io::stdout(), "offset_s,requests")?;
        for offset in
            (0..).map(|bin| args.bin * bin).take_while(|offset| args.duration.is_none_or(|duration| *offset < duration))
        {
            tokio::time::sleep_until(began + offset + args.bin).await;
            let after = requests().await?;
            writeln!(
                io::stdout(),
                "{},{}",
                offset.as_secs_f64(),
                after.saturating_sub(std::mem::replace(&mut before, after))
            )?;
        }
        Ok(())
    };
    tokio::select! {
        result = rows => result,
        () = interrupt() => Ok(()),
    }
}
