//! Custom metrics: pushed to us, or read from a URL.

use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::Pool;
use crate::config::CustomMetric;
use crate::outside;
use crate::telemetry::Kind;

const MAX_ANSWER_BYTES: usize = 1 << 20;

impl Pool {
    /// Returns whether the service has a custom metric of this name.
    pub fn set_metric(self: &Arc<Self>, name: &str, value: f64) -> bool {
        self.update(|state, now| state.engine.set_metric(now, name, value))
    }

    pub(super) async fn read_metric_forever(self: Arc<Self>, metric: CustomMetric, url: http::Uri) {
        let client = match outside::client_for(&url) {
            Ok(client) => client,
            Err(error) => {
                return self.note(Kind::Notice, &format!("cannot read the metric `{}`: {error}", metric.name));
            }
        };
        let mut is_failing = false;
        loop {
            let next = tokio::time::sleep(metric.interval);
            let read = async {
                let response = client.request(outside::request(http::Method::GET, &url, Default::default())?).await?;
                ensure!(response.status().is_success(), "it answered {}", response.status());
                number_in(&outside::read_body(response.into_body(), MAX_ANSWER_BYTES).await?, &metric.pointer)
            };
            match tokio::time::timeout(metric.stale_after, read).await.context("no answer in time").flatten() {
                Ok(value) => is_failing = !self.set_metric(&metric.name, value),
                // The URL is left out, as it may hold a token.
                Err(error) if !std::mem::replace(&mut is_failing, true) => {
                    self.note(Kind::Notice, &format!("cannot read the metric `{}`: {error:#}", metric.name))
                }
                Err(_) => {}
            }
            next.await;
        }
    }
}

fn number_in(body: &[u8], pointer: &str) -> anyhow::Result<f64> {
    let answer: Value = serde_json::from_slice(body).context("the answer is neither a number nor JSON")?;
    let value = answer.pointer(pointer).context("the answer has no such field")?;
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| number.is_finite());
    number.context("that is not a number; `field` says where in the JSON it is")
}
