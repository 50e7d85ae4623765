//! `idlewake load`

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use idlewake_loadgen::client::{Protocol, Target, Trust};
use idlewake_loadgen::load::{self, Pace, Plan};
use idlewake_loadgen::report::{OutputFile, html, terminal};

use super::arrivals::{ArrivalArgs, DEFAULT_DURATION};
use super::measure::{RequestArgs, ServiceControl, VerdictArgs, interrupt};
use super::values::positive_duration;
use crate::admin::AdminClient;

#[derive(clap::Args)]
#[command(
    after_help = "With --rate or --trace the loop is open: a request is sent when it is due, and timed from then. \
Without, it is closed: each connection sends its next request when the last is answered."
)]
pub struct Args {
    /// Names under localhost need no DNS
    #[arg(value_name = "URL", value_parser = |text: &str| text.parse::<Target>().map_err(|error| format!("{error:#}")))]
    url: Target,
    /// Connections in a closed loop [default: 10], or the most in an open one [default: 10000]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    connections: Option<u32>,
    /// Give up on a request after this long
    #[arg(long, value_name = "D", default_value = "30s", value_parser = positive_duration)]
    timeout: Duration,
    /// Speak HTTP/1.1, even where TLS offers HTTP/2
    #[arg(long, conflicts_with = "http2")]
    http1: bool,
    /// Speak HTTP/2, even without TLS
    #[arg(long)]
    http2: bool,
    /// Requests at once on each HTTP/2 connection
    #[arg(long, value_name = "N", default_value_t = 1, requires = "http2", value_parser = clap::value_parser!(u16).range(1..=1000))]
    streams: u16,
    /// Trust the certificates in this PEM file, and not the system's
    #[arg(long, value_name = "FILE", conflicts_with = "insecure")]
    cacert: Option<PathBuf>,
    /// Trust any certificate
    #[arg(short = 'k', long)]
    insecure: bool,
    #[command(flatten)]
    arrivals: ArrivalArgs,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    verdict: VerdictArgs,
    /// Write a row for each request to this file
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write a page that plots rate, latency, queue length and instances
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub async fn run(args: Args, state: Option<&Path>) -> anyhow::Result<ExitCode> {
    crate::sys::process::set_descriptor_limit(None)?;
    let mut call = args.request.call(args.url)?;
    call.protocol = match (args.http1, args.http2) {
        (true, _) => Protocol::Http1,
        (_, true) => Protocol::Http2 { streams: args.streams.into() },
        _ => Protocol::Negotiated,
    };
    call.trust = args.cacert.map_or(if args.insecure { Trust::Anyone } else { Trust::System }, Trust::File);
    let (pace, connections) = match args.arrivals.arrivals()? {
        Some(arrivals) => (Pace::Open(arrivals), 10_000),
        None => (Pace::Closed(args.arrivals.duration.unwrap_or(DEFAULT_DURATION)), 10),
    };
    let concurrency = args.connections.unwrap_or(connections) as usize * usize::from(args.streams);
    // Before the run, so that a wrong path does not cost its results.
    let page = args.html.as_deref().map(OutputFile::prepare).transpose()?;
    let proxy = if page.is_some() { proxy_behind(&call.target, state).await } else { None };

    let plan = Plan { call, pace, concurrency, timeout: args.timeout, csv: args.csv };
    let summary = load::run(plan, proxy.as_ref(), interrupt()).await?;
    let is_answered = !summary.statuses.is_empty();
    let saved = match page {
        Some(page) if is_answered => page.save_text(&html::load(&summary)),
        _ => Ok(()),
    };
    match args.verdict.json {
        true => super::print_json(&summary)?,
        false => terminal::load(&mut io::stdout(), &summary)?,
    }
    saved?;
    Ok(args.verdict.judge(&summary.figures(), is_answered, &summary.warnings))
}

/// The service that the URL leads to, if it leads to our proxy.
async fn proxy_behind(target: &Target, state: Option<&Path>) -> Option<ServiceControl> {
    let admin = AdminClient::find(state).await.ok()?;
    let status = admin.status_of_host(target.uri().host()?).await.ok()?;
    let addresses = target.addresses().await.ok()?;
    let is_ours = status.listeners.iter().chain(&status.tls_listeners).any(|listener| {
        addresses.iter().any(|address| address == listener || *address == crate::proxy::reachable(*listener))
    });
    let service = status.versions.first().filter(|_| is_ours)?.id.clone().into();
    Some(ServiceControl { admin, service })
}
