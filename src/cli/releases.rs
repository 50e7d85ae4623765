//! `idlewake deploy`, `traffic`, `rollback`, `versions`, `delete` and `reload`

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use idlewake_loadgen::report::table;

use super::output::{local_time, print_json, print_warnings};
use super::status::{StatusArgs, traffic_cell};
use super::values::positive_duration;
use crate::admin::{AdminClient, Change, JournalName, JournalQuery, Selector};
use crate::config::{Name, Project, VersionId};
use crate::deploy::{Deployment, TrafficChange};
use crate::routing::SplitBy;
use crate::telemetry::Kind;
use crate::version::VersionStatus;

#[derive(clap::Args)]
pub struct DeployArgs {
    /// An idlewake.yaml, a service file such as app.yaml, or a folder with either
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Deploy only this service; may be repeated [default: all that PATH has]
    #[arg(long)]
    service: Vec<Name>,
    /// The new version's name [default: v2, v3, and so on]
    #[arg(long, value_name = "V")]
    version: Option<Name>,
    /// Give it no traffic: only V-dot-SERVICE reaches it
    #[arg(long, conflicts_with = "over")]
    no_promote: bool,
    /// Move the traffic gradually, over this long
    #[arg(long, value_name = "D", value_parser = positive_duration)]
    over: Option<Duration>,
    /// Finish the gradual move even if errors or latency get worse
    #[arg(long, requires = "over")]
    no_turn_back: bool,
    /// Deploy even if data that the app wrote is left behind, or the copy depends on PATH
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct TrafficArgs {
    service: Name,
    /// Taken in proportion, so 0.9, 90 and 90% all do. A name alone takes everything
    #[arg(required = true, value_name = "V=SHARE", value_delimiter = ',', value_parser = share)]
    shares: Vec<(Name, f64)>,
    /// What keeps a client on one version [default: as before, at first cookie]
    #[arg(long)]
    by: Option<SplitBy>,
    /// Move the traffic gradually, over this long
    #[arg(long, value_name = "D", value_parser = positive_duration)]
    over: Option<Duration>,
    /// Finish the gradual move even if errors or latency get worse
    #[arg(long, requires = "over")]
    no_turn_back: bool,
    /// Move it even if data that the app wrote is left behind
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    #[arg(value_name = "SERVICE/VERSION")]
    target: Selector,
    /// Delete it even though its app has written files that no other version shares
    #[arg(long)]
    force: bool,
}

fn share(text: &str) -> Result<(Name, f64), String> {
    let (name, share) = text.split_once('=').unwrap_or((text, "1"));
    let name = name.parse::<Name>().map_err(|error| error.to_string())?;
    match share.trim_end_matches('%').parse::<f64>() {
        Ok(share) if share.is_finite() && share >= 0.0 => Ok((name, share)),
        _ => Err("write a version and its share, as in v2=10".into()),
    }
}

pub async fn deploy(args: DeployArgs, admin: &AdminClient) -> anyhow::Result<()> {
    let project = Project::load(&args.path)?;
    if let Some((served, folder)) = &admin.guessed {
        ensure!(
            *served == project.name || project.folder.starts_with(folder),
            "this is project `{}`, and the only proxy running serves `{served}`; to deploy there, add --state {}",
            project.name,
            admin.state_folder().display()
        );
    }
    print_warnings(&project.warnings);
    let mut services = args.service;
    if services.is_empty() {
        services = project.services.iter().map(|service| service.id.service.clone()).collect();
    }
    for service in used_first(services, &project) {
        let deployment = Deployment {
            path: std::path::absolute(&args.path)?,
            service: service.clone(),
            version: args.version.clone(),
            no_promote: args.no_promote,
            over_s: args.over.map(|over| over.as_secs_f64()),
            no_turn_back: args.no_turn_back,
            force: args.force,
        };
        let no_entries = JournalQuery { limit: Some(0), ..JournalQuery::default() };
        let from = admin.journal(JournalName::Events, &no_entries).await?.next;
        tokio::select! {
            result = change(Change::Deploy(deployment), admin) => result?,
            Err(error) = show_progress(&service, from, admin) => return Err(error),
        }
    }
    Ok(())
}

/// Puts each service after those that it `uses`, which its release command and its trial may call.
fn used_first(mut waiting: Vec<Name>, project: &Project) -> Vec<Name> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let uses_one_that_waits = |name: &Name| {
            project.service(name).is_some_and(|service| service.uses.iter().any(|used| waiting.contains(used)))
        };
        // If the services use each other in a circle, no order helps.
        let next = waiting.iter().position(|name| !uses_one_that_waits(name)).unwrap_or(0);
        ordered.push(waiting.remove(next));
    }
    ordered
}

/// Prints the build and the start of the first version that the service releases after `from`. Returns only on an error.
async fn show_progress(service: &Name, mut from: u64, admin: &AdminClient) -> anyhow::Result<()> {
    let mut version = None;
    loop {
        let page =
            admin.journal(JournalName::Events, &JournalQuery { from: Some(from), ..JournalQuery::default() }).await?;
        for entry in page.entries.iter().filter(|entry| entry.version.service == *service) {
            match entry.kind {
                Kind::Release if version.is_none() => version = Some(entry.version.clone()),
                Kind::Build | Kind::Ready if version.as_ref() == Some(&entry.version) => eprintln!("{entry}"),
                _ => {}
            }
        }
        from = page.next;
    }
}

pub async fn traffic(args: TrafficArgs, admin: &AdminClient) -> anyhow::Result<()> {
    let given = args.shares.len();
    let wanted = TrafficChange {
        service: args.service,
        shares: args.shares.into_iter().collect(),
        by: args.by,
        over_s: args.over.map(|over| over.as_secs_f64()),
        no_turn_back: args.no_turn_back,
        force: args.force,
    };
    ensure!(wanted.shares.len() == given, "a version is named twice");
    change(Change::Traffic(wanted), admin).await
}

pub async fn delete(DeleteArgs { target, force }: DeleteArgs, admin: &AdminClient) -> anyhow::Result<()> {
    let version = target.version.context("name the version too, as in default/v2")?;
    change(Change::Delete { id: VersionId { service: target.service, version }, force }, admin).await
}

pub async fn change(change: Change, admin: &AdminClient) -> anyhow::Result<()> {
    for line in admin.change(&change).await? {
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}

pub async fn versions(args: StatusArgs, admin: &AdminClient) -> anyhow::Result<()> {
    let mut versions = admin.status(args.target).await?.versions;
    versions.sort_by_key(|version| (version.id.service.clone(), version.deployed));
    if args.json {
        return print_json(&versions);
    }
    let header = ["VERSION", "TRAFFIC", "STATE", "DEPLOYED", "URL"];
    Ok(table::print(&mut io::stdout(), header, versions.iter().map(version_row))?)
}

fn version_row(version: &VersionStatus) -> [String; 5] {
    let deployed = version.deployed.map_or("the folder".into(), local_time);
    [version.id.to_string(), traffic_cell(version), version.state.to_string(), deployed, version.url.clone()]
}
