//! Custom metrics that are read from a URL.

use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::Value;
use tokio::task::JoinSet;

use super::context::VersionContext;
use crate::config::{CustomMetric, Scaling};
use crate::outside;
use crate::telemetry::Kind;

const MAX_ANSWER_BYTES: usize = 1 << 20;

pub(super) fn spawn_readers(version: &Arc<VersionContext>, tasks: &mut JoinSet<()>) {
    let Scaling::Automatic(automatic) = &version.service.scaling else { return };
    for metric in &automatic.metrics {
        if let Some(url) = &metric.url {
            tasks.spawn(keep_reading(version.clone(), metric.clone(), url.clone()));
        }
    }
}

async fn keep_reading(version: Arc<VersionContext>, metric: CustomMetric, url: http::Uri) {
    // The URL is left out of the log, as it may hold a token.
    let complain = |error| version.note(Kind::Notice, &format!("cannot read the metric `{}`: {error:#}", metric.name));
    let client = match outside::client_for(&url) {
        Ok(client) => client,
        Err(error) => return complain(error),
    };
    let mut is_failing = false;
    loop {
        let next = tokio::time::sleep(metric.interval);
        let reading = tokio::time::timeout(metric.stale_after, read(&client, &url, &metric.pointer));
        match reading.await.context("no answer in time").flatten() {
            Ok(value) => {
                version.pool.update(|engine, now| engine.set_metric(now, &metric.name, value));
                is_failing = false;
            }
            Err(_) if is_failing => {}
            Err(error) => {
                complain(error);
                is_failing = true;
            }
        }
        next.await;
    }
}

async fn read(client: &outside::OutsideClient, url: &http::Uri, pointer: &str) -> anyhow::Result<f64> {
    let response = client.request(outside::request(http::Method::GET, url, Default::default())?).await?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    let body = outside::read_body(response.into_body(), MAX_ANSWER_BYTES).await?;
    let answer: Value = serde_json::from_slice(&body).context("the answer is neither a number nor JSON")?;
    let value = answer.pointer(pointer).context("the answer has no such field")?;
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| number.is_finite());
    number.context("that is not a number; `field` says where in the JSON it is")
}
