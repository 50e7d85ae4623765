//! Moving traffic between versions that exist: splits, migrations and rollbacks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::handover::{Handover, Standard};
use super::switch::{Switch, note_folder_traffic};
use super::versions::Versions;
use super::{Fleet, Report};
use crate::config::Name;
use crate::config::duration::show;
use crate::data::Changes;
use crate::routing::{Migration, Shares, Split, SplitBy};
use crate::telemetry::Kind;

const LONGEST_MIGRATION: Duration = Duration::from_secs(30 * 86_400);
/// After a failure to note that a migration has ended.
const RETRY_PAUSE: Duration = Duration::from_secs(10);
pub(super) const COLLISION: &str = "the service is exclusive, so two of its versions may not run at once; \
    move all its traffic in one step, or set `exclusive: false` if the app is safe to run twice";

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrafficChange {
    pub service: Name,
    /// In any unit: they are taken in proportion.
    pub shares: BTreeMap<Name, f64>,
    /// As before, if not given.
    pub by: Option<SplitBy>,
    /// Move the traffic gradually, over this many seconds.
    pub over_s: Option<f64>,
    /// Go on even if data is left behind.
    #[serde(default)]
    pub force: bool,
}

impl Fleet {
    pub async fn split(self: &Arc<Self>, change: TrafficChange) -> anyhow::Result<Report> {
        let TrafficChange { service, shares, by, over_s, force } = change;
        self.versions(&service)?;
        let (_turn, before) = self.take_turn(&service).await;
        shares.keys().try_for_each(|name| before.get(name).map(drop))?;
        ensure!(
            shares.values().all(|share| share.is_finite() && *share >= 0.0),
            "a share must be a number, and not below 0"
        );
        let shares = Shares::weighted(shares);
        ensure!(!shares.is_empty(), "one share at least must be above 0; `idlewake stop` takes a service down");
        let (mut after, split) = (before.clone(), planned(&before.split(), shares, by, period(over_s)?));
        if split.shares != before.split().shares {
            after.record.remember(before.split());
        }
        after.record.split = Some(split);
        self.shift(&service, &before, after, force).await
    }

    /// Each goes one change further back.
    pub async fn roll_back(self: &Arc<Self>, service: Name, force: bool) -> anyhow::Result<Report> {
        self.versions(&service)?;
        let (_turn, before) = self.take_turn(&service).await;
        let (mut after, current) = (before.clone(), before.split());
        let earlier = std::iter::from_fn(|| after.record.earlier_splits.pop())
            .map(|split| before.resolved(&split))
            .find(|split| !split.shares.is_empty() && (split.shares != current.shares || current.migration.is_some()))
            .with_context(|| {
                format!("`{service}` has nothing earlier to go back to; `idlewake versions` shows what there is")
            })?;
        after.record.split = Some(earlier);
        self.shift(&service, &before, after, force).await
    }

    async fn shift(
        self: &Arc<Self>,
        service: &Name,
        before: &Versions,
        mut after: Versions,
        force: bool,
    ) -> anyhow::Result<Report> {
        let began = Timestamp::now();
        let (old, new, serving, wanted) = (before.split(), after.split(), before.with_traffic(), after.with_traffic());
        ensure!(!super::versions::would_collide(wanted.iter().map(|version| &*version.pool.service)), COLLISION);
        let (had, gets) = (old.shares_at(Timestamp::now()), new.shares_at(Timestamp::now()));
        let coming = wanted.iter().filter(|version| new.shares.of(version.name()) > had.of(version.name()));
        let leaving: Vec<_> = serving.iter().filter(|version| !new.has(version.name())).cloned().collect();
        let handover = Handover {
            serving: serving.iter().map(|version| version.pool.clone()).collect(),
            leaving: leaving.iter().map(|version| version.pool.clone()).collect(),
            coming: coming.map(|version| (version.pool.clone(), gets.of(version.name()))).collect(),
            standard: Standard::Sound,
        };
        let source = self.current_source(service, before).await;
        let mut founded = Changes::default();
        let attempt = async {
            if let Some(source) = &source {
                after.record.homes = self.find_homes(&source.service, before, &mut founded).await?;
            }
            self.switch(Switch { service, before, after, handover, source: source.as_ref(), began, force }).await
        };
        let mut report = match attempt.await {
            Ok(report) => report,
            Err(error) => {
                self.undo(service, founded).await;
                return Err(error);
            }
        };
        self.see_migration_through(service);

        let outcome = self.describe_traffic(service);
        wanted[0].pool.note(Kind::Release, &outcome);
        report.push(outcome);
        if let Some(folder) = before
            .folder()
            .map(|pool| &pool.service)
            .filter(|folder| new.has(&folder.id.version) && !old.has(&folder.id.version))
        {
            report.push(format!(
                "note: {} is no copy, but {} as it is now",
                folder.id.version,
                folder.folder.display()
            ));
        }
        Ok(report)
    }

    pub(super) fn describe_traffic(&self, service: &Name) -> String {
        let split = self.versions(service).map(|versions| versions.split()).unwrap_or_default();
        let by = if split.is_divided() { format!(", by {}", split.by) } else { String::new() };
        match &split.migration {
            Some(Migration { began, ends, .. }) => {
                format!(
                    "{service}: traffic is moving to {} over {}{by}",
                    split.shares,
                    show(ends.duration_since(*began).unsigned_abs())
                )
            }
            None => format!("{service}: traffic goes to {}{by}", split.shares),
        }
    }

    /// Requests follow a migration by the clock. This lets the versions that it has emptied go.
    pub(super) fn see_migration_through(self: &Arc<Self>, service: &Name) {
        let Some(migration) = self.versions(service).ok().and_then(|versions| versions.record.split?.migration) else {
            return;
        };
        let (fleet, service) = (self.clone(), service.clone());
        tokio::spawn(async move {
            tokio::time::sleep(migration.ends.duration_since(Timestamp::now()).try_into().unwrap_or_default()).await;
            while let Err(error) = fleet.end_migration(&service, &migration).await {
                tracing::warn!("cannot end the migration of {service}: {error:#}");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        });
    }

    async fn end_migration(self: &Arc<Self>, service: &Name, migration: &Migration) -> anyhow::Result<()> {
        let (_turn, before) = self.take_turn(service).await;
        let mut after = before.clone();
        let ended =
            after.record.split.as_mut().and_then(|split| split.migration.take_if(|current| current == migration));
        if ended.is_none() {
            return Ok(());
        }
        note_folder_traffic(&before, &mut after, Timestamp::now());
        let transfer = self.plan_transfer(service, &before, &after, None).await;
        self.commit(service, after).await?;
        self.see_leaving_out(service, &before, transfer.into(), migration.began);
        Ok(())
    }
}

pub(super) fn planned(current: &Split, shares: Shares, by: Option<SplitBy>, over: Option<Duration>) -> Split {
    let began = Timestamp::now();
    let migration = over.map(|over| Migration { from: current.shares_at(began), began, ends: began + over });
    Split { shares, by: by.unwrap_or(current.by), migration: migration.filter(|migration| !migration.from.is_empty()) }
}

pub(super) fn period(seconds: Option<f64>) -> anyhow::Result<Option<Duration>> {
    let valid = |seconds| {
        Duration::try_from_secs_f64(seconds).ok().filter(|over| !over.is_zero() && *over <= LONGEST_MIGRATION)
    };
    seconds.map(|seconds| valid(seconds).context("a migration must take some time, and at most 30 days")).transpose()
}
