//! What a proxy prints once it is up.

use std::net::SocketAddr;

use crate::telemetry::Console;
use crate::version::{Lineup, VersionStatus};

/// A longer list would push everything else off the screen.
const MOST_SERVICES: usize = 20;

pub(super) fn print(console: &Console, lineup: &Lineup, plain: &[SocketAddr], tls: &[SocketAddr]) {
    let mut addresses: Vec<_> = plain.iter().map(SocketAddr::to_string).collect();
    addresses.extend(tls.iter().map(|address| format!("{address} (TLS)")));
    console.announce(&format!("serving {}, listening on {}", lineup.project.name, addresses.join(", ")));

    let shown: Vec<_> = lineup.versions.iter().take(MOST_SERVICES).map(|versions| &versions[0]).collect();
    let width = shown.iter().map(|version| version.service.id.service.as_str().len()).max().unwrap_or(0);
    for version in &shown {
        let id = &version.service.id;
        let kind = version.service.scaling.kind();
        let copy =
            if version.deployed().is_some() { format!("  (the deployed {})", id.version) } else { String::new() };
        let addresses = VersionStatus::of(version, lineup).addresses();
        console.print(format_args!("  {:width$}  {kind:9}  {addresses}{copy}", id.service));
    }
    let left_out = lineup.versions.len() - shown.len();
    if left_out > 0 {
        console.print(format_args!("  and {left_out} more; `idlewake status` lists them"));
    }
}
