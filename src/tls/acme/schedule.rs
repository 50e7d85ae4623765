//! When a certificate is renewed: in the window that its authority suggests (RFC 9773), or else by its age.

use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::Deserialize;

use super::client::{AcmeClient, retry_after};
use super::failures::back_off;
use crate::config::Acme;
use crate::tls::certificate::Certificate;

/// These three are the intervals that the RFC suggests, in 4.3.2 and 4.3.3.
const SOONEST_CHECK: Duration = Duration::from_secs(60);
const USUAL_CHECK: Duration = Duration::from_secs(6 * 3600);
const LATEST_CHECK: Duration = Duration::from_secs(24 * 3600);
/// An authority that finds each new certificate due at once must not cause orders without pause.
const SHORTEST_USE: Duration = Duration::from_secs(3600);

pub(super) struct RenewalSchedule {
    pub renewal: SystemTime,
    /// When to ask the authority again.
    pub next_check: SystemTime,
    /// The bounds on `renewal`, whatever the authority suggests.
    earliest: SystemTime,
    latest: SystemTime,
    window: Option<RenewalWindow>,
    failed_checks: u32,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
struct RenewalWindow {
    start: Timestamp,
    end: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Directory {
    renewal_info: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RenewalInfo {
    suggested_window: RenewalWindow,
    #[serde(rename = "explanationURL")]
    explanation: Option<String>,
}

impl RenewalSchedule {
    pub fn of_stored(certificate: &Certificate, now: SystemTime) -> Self {
        Self {
            renewal: certificate.renewal(),
            next_check: now,
            earliest: SystemTime::UNIX_EPOCH,
            latest: certificate.not_after - certificate.lifetime() / 20,
            window: None,
            failed_checks: 0,
        }
    }

    pub fn of_new(certificate: &Certificate, now: SystemTime) -> Self {
        let earliest = now + SHORTEST_USE.min(certificate.lifetime() / 3);
        Self { earliest, ..Self::of_stored(certificate, now) }
    }

    /// Asks the authority. Without a usable answer, the time of renewal stays as it was.
    pub async fn check(&mut self, name: &str, certificate: &Certificate, settings: &Acme) {
        let pause = match ask(certificate, settings).await {
            Ok(Some((information, pause))) => {
                if self.draw_in(information.suggested_window, fastrand::f64()) {
                    let time = Timestamp::try_from(self.renewal).unwrap_or(Timestamp::MAX);
                    let why = information.explanation.map(|url| format!("; see {url:?}")).unwrap_or_default();
                    tracing::info!(
                        "the certificate for {name} will be renewed at {time:.0}, as its authority suggests{why}"
                    );
                }
                self.failed_checks = 0;
                pause.clamp(SOONEST_CHECK, LATEST_CHECK)
            }
            Ok(None) => USUAL_CHECK,
            Err(error) => {
                tracing::warn!("cannot ask when to renew the certificate for {name}: {error:#}");
                let pause = back_off(self.failed_checks);
                self.failed_checks += 1;
                pause
            }
        };
        self.next_check = SystemTime::now() + pause;
    }

    /// Puts the renewal at `fraction` of a new window, and returns whether the window is new.
    /// Drawing again in the same window would favour its start.
    fn draw_in(&mut self, window: RenewalWindow, fraction: f64) -> bool {
        if self.window == Some(window) {
            return false;
        }
        self.window = Some(window);
        let length = window.end.duration_since(window.start).unsigned_abs();
        let start_ms = window.start.as_millisecond().max(0).unsigned_abs();
        let drawn = SystemTime::UNIX_EPOCH + Duration::from_millis(start_ms) + length.mul_f64(fraction);
        self.renewal = drawn.max(self.earliest).min(self.latest);
        true
    }
}

/// Returns the suggestion and how long it stands, or `None` if the authority has none to give.
///
/// The library's own call needs an account, and refuses an answer that has no Retry-After.
async fn ask(certificate: &Certificate, settings: &Acme) -> anyhow::Result<Option<(RenewalInfo, Duration)>> {
    let Some(identifier) = certificate.identifier() else { return Ok(None) };
    let client = AcmeClient::new(settings)?;
    let directory = client.get(&settings.directory).await?;
    let directory: Directory = serde_json::from_slice(directory.body()).context("the directory is malformed")?;
    let Some(url) = directory.renewal_info else { return Ok(None) };
    let answer = client.get(&format!("{}/{identifier}", url.trim_end_matches('/'))).await?;
    ensure!(!answer.status().is_server_error(), "the authority answered {}", answer.status());
    let Ok(information) = serde_json::from_slice::<RenewalInfo>(answer.body()) else { return Ok(None) };
    if information.suggested_window.end <= information.suggested_window.start {
        return Ok(None);
    }
    Ok(Some((information, retry_after(answer.headers()).unwrap_or(USUAL_CHECK))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_drawn_once_for_each_window_and_kept_within_bounds() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let mut schedule = RenewalSchedule {
            renewal: at(600),
            next_check: at(0),
            earliest: at(100),
            latest: at(900),
            window: None,
            failed_checks: 0,
        };
        for (start, end, fraction, renewal) in
            [(200, 400, 0.5, 300), (200, 400, 0.0, 300), (0, 10, 0.5, 100), (2000, 3000, 0.5, 900)]
        {
            let start = Timestamp::from_second(start).unwrap();
            let end = Timestamp::from_second(end).unwrap();
            schedule.draw_in(RenewalWindow { start, end }, fraction);
            assert_eq!(schedule.renewal, at(renewal));
        }
    }
}
