//! `idlewake status`

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use idlewake_loadgen::report::table;
use terminal_size::{Height, Width};

use super::output::{NO_VALUE, print_json};
use crate::admin::{AdminClient, ProjectStatus, Selector};
use crate::config::duration::show;
use crate::telemetry::Alert;
use crate::version::{InstanceStatus, VersionState, VersionStatus};

const REFRESH: Duration = Duration::from_secs(1);

const CURSOR_HOME: &str = "\x1b[H";
const CLEAR_REST_OF_LINE: &str = "\x1b[K";
const CLEAR_REST_OF_SCREEN: &str = "\x1b[J";

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Show only this
    #[arg(value_name = "SERVICE[/VERSION]")]
    pub target: Option<Selector>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub async fn run(args: StatusArgs, admin: &AdminClient) -> anyhow::Result<()> {
    let status = admin.status(args.target).await?;
    if args.json {
        return print_json(&status);
    }
    print(&mut BufWriter::new(io::stdout()), &status)
}

pub async fn watch(args: StatusArgs, admin: &AdminClient) -> anyhow::Result<()> {
    loop {
        let status = admin.status(args.target.clone()).await?;
        let frame = match terminal_size::terminal_size_of(io::stdout()) {
            Some((Width(columns), Height(rows))) => screen(status, columns.into(), rows.into())?,
            None => text_of(&status)? + "\n",
        };
        io::stdout().write_all(frame.as_bytes())?;
        io::stdout().flush()?;
        tokio::time::sleep(REFRESH).await;
    }
}

/// As much of the status as fits a terminal. It is drawn over the last screen, since clearing that first would flicker.
fn screen(mut status: ProjectStatus, columns: usize, rows: usize) -> anyhow::Result<String> {
    let total = status.versions.len();
    let usable_rows = rows.saturating_sub(1);
    // Versions that are awake or failing come first. Half of the rows are left for instances.
    status.versions.sort_by_key(|version| version.instances.is_empty() && version.state != VersionState::Failing);
    status.versions.truncate(usable_rows / 2);
    let shown = status.versions.len();
    let time = jiff::Timestamp::now().strftime("%T UTC");
    let text = format!("{}: {shown} of {total} versions, at {time}\n\n{}", status.project, text_of(&status)?);

    let width = columns - 1;
    let mut screen = String::from(CURSOR_HOME);
    for line in text.lines().take(usable_rows) {
        screen += &format!("{line:.width$}{CLEAR_REST_OF_LINE}\n");
    }
    Ok(screen + CLEAR_REST_OF_SCREEN)
}

fn text_of(status: &ProjectStatus) -> anyhow::Result<String> {
    let mut text = Vec::new();
    print(&mut text, status)?;
    Ok(String::from_utf8(text)?)
}

fn print(out: &mut impl Write, status: &ProjectStatus) -> anyhow::Result<()> {
    for Alert { condition, subject, message, .. } in &status.alerts {
        writeln!(out, "alert {condition}: {subject}: {message}")?;
    }
    let header = ["VERSION", "TRAFFIC", "SCALING", "STATE", "INSTANCES", "PENDING", "URL"];
    table::print(out, header, status.versions.iter().map(version_row))?;
    let mut instance_rows = Vec::new();
    for version in &status.versions {
        instance_rows.extend(version.instances.iter().map(|instance| instance_row(version, instance)));
    }
    if !instance_rows.is_empty() {
        writeln!(out)?;
        let header = ["INSTANCE", "STATE", "PID/NODE", "SLOTS", "OPEN", "QUEUED", "ANSWERED", "CPU", "MEMORY", "UP"];
        table::print(out, header, instance_rows)?;
    }
    for version in status.versions.iter().filter(|version| !version.kept_awake_by.is_empty()) {
        writeln!(out, "\n{} is kept awake by", version.id)?;
        for reason in &version.kept_awake_by {
            writeln!(out, "  {reason}")?;
        }
    }
    for version in status.versions.iter().filter(|version| version.state == VersionState::Failing) {
        if let Some(failure) = &version.last_failure {
            writeln!(out, "\n{}: {failure}", version.id)?;
        }
    }
    for version in &status.versions {
        if let Some(in_file) = version.instances_in_file {
            writeln!(out, "\n{}: scaled to {} by command; its file says {in_file}", version.id, version.max_instances)?;
        }
        if let Some(obstacle) = &version.obstacle {
            writeln!(out, "\n{}: {obstacle}", version.id)?;
        }
    }
    Ok(out.flush()?)
}

pub(super) fn traffic_cell(version: &VersionStatus) -> String {
    if version.traffic > 0.0 { format!("{}%", (version.traffic * 1000.0).round() / 10.0) } else { NO_VALUE.into() }
}

fn version_row(version: &VersionStatus) -> [String; 7] {
    [
        version.id.to_string(),
        traffic_cell(version),
        version.scaling.to_string(),
        version.state.to_string(),
        format!("{}/{}", version.instances.len(), version.max_instances),
        version.pending.to_string(),
        version.addresses(),
    ]
}

fn instance_row(version: &VersionStatus, instance: &InstanceStatus) -> [String; 10] {
    let location = match (instance.pid, &instance.node) {
        (Some(pid), _) => pid.to_string(),
        (None, Some(node)) => crate::telemetry::printable(node),
        (None, None) => NO_VALUE.into(),
    };
    [
        format!("{}#{}", version.id, instance.instance),
        instance.state.to_string(),
        location,
        format!("{}/{}", instance.in_flight, version.slots),
        instance.upgraded.to_string(),
        instance.queued.to_string(),
        instance.answered.to_string(),
        instance.cpu.map_or(NO_VALUE.into(), |cores| format!("{:.0}%", cores * 100.0)),
        instance.memory_bytes.map_or(NO_VALUE.into(), crate::config::size::show),
        show(Duration::from_secs_f64(instance.uptime_s)),
    ]
}
