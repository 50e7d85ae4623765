//! `idlewake status`

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use idlewake_loadgen::report::table;
use terminal_size::{Height, Width};

use crate::admin::{AdminClient, ProjectStatus, Selector};
use crate::config::duration::show;
use crate::telemetry::Alert;
use crate::version::{InstanceStatus, VersionState, VersionStatus};

const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Show only this
    #[arg(value_name = "SERVICE[/VERSION]")]
    pub target: Option<Selector>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub async fn run(args: Args, admin: &AdminClient) -> anyhow::Result<()> {
    let status = admin.status(args.target).await?;
    if args.json {
        return super::print_json(&status);
    }
    print(&mut BufWriter::new(io::stdout()), &status)
}

pub async fn watch(args: Args, admin: &AdminClient) -> anyhow::Result<()> {
    loop {
        let (mut status, size) =
            (admin.status(args.target.clone()).await?, terminal_size::terminal_size_of(io::stdout()));
        let mut frame = Vec::new();
        let Some((Width(columns), Height(rows))) = size else {
            print(&mut frame, &status)?;
            io::stdout().write_all(&[&frame[..], b"\n"].concat())?;
            tokio::time::sleep(REFRESH).await;
            continue;
        };
        let (count, room) = (status.versions.len(), usize::from(rows).saturating_sub(1));
        status.versions.sort_by_key(|version| version.instances.is_empty() && version.state != VersionState::Failing);
        status.versions.truncate(room / 2);
        writeln!(
            frame,
            "{}: {} of {count} versions, at {}\n",
            status.project,
            status.versions.len(),
            jiff::Timestamp::now().strftime("%T UTC")
        )?;
        print(&mut frame, &status)?;
        // Drawn over the last frame, since clearing the screen first would flicker.
        let lines: String = String::from_utf8_lossy(&frame)
            .lines()
            .take(room)
            .map(|line| format!("{line:.*}\x1b[K\n", usize::from(columns) - 1))
            .collect();
        write!(io::stdout(), "\x1b[H{lines}\x1b[J")?;
        io::stdout().flush()?;
        tokio::time::sleep(REFRESH).await;
    }
}

fn print(out: &mut impl Write, status: &ProjectStatus) -> anyhow::Result<()> {
    for Alert { condition, subject, message, .. } in &status.alerts {
        writeln!(out, "alert {condition}: {subject}: {message}")?;
    }
    table::print(
        out,
        ["VERSION", "TRAFFIC", "SCALING", "STATE", "INSTANCES", "PENDING", "URL"],
        status.versions.iter().map(version_row),
    )?;
    let instances = status
        .versions
        .iter()
        .flat_map(|version| version.instances.iter().map(move |instance| instance_row(version, instance)));
    let mut instances = instances.peekable();
    if instances.peek().is_some() {
        writeln!(out)?;
        table::print(
            out,
            ["INSTANCE", "STATE", "PID/NODE", "SLOTS", "QUEUED", "ANSWERED", "CPU", "MEMORY", "UP"],
            instances,
        )?;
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
        version.obstacle.iter().try_for_each(|obstacle| writeln!(out, "\n{}: {obstacle}", version.id))?;
    }
    Ok(out.flush()?)
}

pub(super) fn share(version: &VersionStatus) -> String {
    if version.traffic > 0.0 { format!("{}%", (version.traffic * 1000.0).round() / 10.0) } else { "-".into() }
}

fn version_row(version: &VersionStatus) -> [String; 7] {
    [
        version.id.to_string(),
        share(version),
        version.scaling.to_string(),
        version.state.to_string(),
        format!("{}/{}", version.instances.len(), version.max_instances),
        version.pending.to_string(),
        version.url.clone(),
    ]
}

fn instance_row(version: &VersionStatus, instance: &InstanceStatus) -> [String; 9] {
    [
        format!("{}#{}", version.id, instance.instance),
        instance.state.to_string(),
        instance
            .pid
            .map(|pid| pid.to_string())
            .or(instance.node.as_deref().map(crate::telemetry::printable))
            .unwrap_or("-".into()),
        format!("{}/{}", instance.in_flight, version.slots),
        instance.queued.to_string(),
        instance.answered.to_string(),
        instance.cpu.map_or("-".into(), |cores| format!("{:.0}%", cores * 100.0)),
        instance.memory_bytes.map_or("-".into(), crate::config::size::show),
        show(Duration::from_secs_f64(instance.uptime_s)),
    ]
}
