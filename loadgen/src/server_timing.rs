//! The phases of a cold start, as the proxy's `Server-Timing` header gives them.

use http::HeaderMap;

/// The times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ColdTiming {
    /// The instance was frozen, and no process had to start.
    pub thawed: bool,
    pub queued: f64,
    pub spawn: f64,
    pub boot: f64,
    pub prepare: f64,
    pub app: f64,
}

impl ColdTiming {
    /// Returns `None` if the request did not wait for an instance. The app's own lines are passed over.
    pub(crate) fn read(headers: &HeaderMap) -> Option<Self> {
        let mut lines = headers.get_all("server-timing").iter().filter_map(|line| line.to_str().ok());
        let line = lines.find(|line| line.starts_with("cold,") || line.starts_with("thaw,"))?;
        let (kind, phases) = line.split_once(',')?;
        let mut timing = Self { thawed: kind == "thaw", ..Self::default() };
        for (name, millis) in phases.split(',').filter_map(|phase| phase.trim().split_once(";dur=")) {
            let phase = match name {
                "queued" => &mut timing.queued,
                "spawn" => &mut timing.spawn,
                "boot" => &mut timing.boot,
                "prepare" => &mut timing.prepare,
                "app" => &mut timing.app,
                _ => continue,
            };
            *phase = millis.parse().ok()?;
        }
        Some(timing)
    }
}
