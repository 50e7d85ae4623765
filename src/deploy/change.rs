//! Replacing the pools of several services, all or none: a change is planned, tried, and then committed or abandoned.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;
use tokio::task::JoinSet;

use super::handover::{Handover, Standard};
use super::versions::Versions;
use crate::config::Name;
use crate::engine::VersionRole;
use crate::telemetry::Kind;
use crate::version::{Unavailable, Version};

/// Nothing in it has traffic yet.
#[derive(Default)]
pub(super) struct Change {
    /// Each changed service, as it is to be.
    pub services: BTreeMap<Name, Versions>,
    pub replacements: Vec<Replacement>,
    /// Those of the changed services.
    pub turns: Vec<OwnedMutexGuard<()>>,
}

/// With no `old` a service is added, and with no `new` it leaves the folder.
#[derive(Clone)]
pub(super) struct Replacement {
    pub service: Name,
    pub old: Option<Arc<Version>>,
    pub new: Option<Arc<Version>>,
}

impl Change {
    /// Starts a successor for each pool that is serving. A service is tried after those that it `uses`, and `preview` is
    /// told the services whose successors it is to call.
    pub async fn try_out(&self, standard: Standard, preview: impl Fn(&[&Name])) -> anyhow::Result<()> {
        let rounds = self.rounds();
        if rounds.len() > 1 {
            // Callers end first, while what they call still answers.
            for round in rounds.iter().rev() {
                make_way(round.iter().copied()).await;
            }
        }
        let mut ready: Vec<_> = self.replacements.iter().filter(|replacement| replacement.old.is_none()).collect();
        let mut called = Vec::new();
        for round in rounds {
            for used in ready.extract_if(.., |used| round.iter().any(|caller| caller.uses(used))) {
                let Some(new) = &used.new else { continue };
                if self.services[&used.service].split().has(&new.service.id.version) {
                    drop(new.commands.set_role(VersionRole::Traffic));
                }
                called.push(&used.service);
            }
            if !called.is_empty() {
                preview(&called);
            }
            let trials: JoinSet<_> = round.iter().map(|&replacement| replacement.clone().try_out(standard)).collect();
            let failures: Vec<_> = trials.join_all().await.into_iter().filter_map(Result::err).collect();
            let causes: Vec<_> = failures.iter().map(|failure| format!("{failure:#}")).collect();
            anyhow::ensure!(causes.is_empty(), "{}", causes.join("\n"));
            ready.extend(round);
        }
        // A pool that had no trial may have woken since.
        make_way(&self.replacements).await;
        Ok(())
    }

    /// Ends what the change has started. The caller then gives the old pools their duties back.
    pub async fn abandon(&self) {
        let mut exclusive = Vec::new();
        for replacement in &self.replacements {
            let Some(new) = &replacement.new else { continue };
            let gone = new.commands.set_role(VersionRole::Closed);
            if replacement.is_exclusive() {
                exclusive.push(gone);
            }
        }
        for gone in exclusive {
            gone.await;
        }
    }

    /// The replacements that need a trial, with those that others call first.
    fn rounds(&self) -> Vec<Vec<&Replacement>> {
        let (mut waiting, mut asleep): (Vec<_>, Vec<_>) = self
            .replacements
            .iter()
            .filter(|replacement| replacement.can_be_tried())
            .partition(|replacement| replacement.is_running());
        let mut next = 0;
        while let Some(&caller) = waiting.get(next) {
            waiting.extend(asleep.extract_if(.., |other| caller.uses(other)));
            next += 1;
        }
        let mut rounds = Vec::new();
        while !waiting.is_empty() {
            let (free, callers): (Vec<_>, Vec<_>) =
                waiting.iter().partition(|replacement| !waiting.iter().any(|other| replacement.uses(other)));
            if free.is_empty() {
                // They use each other in a circle, so no order helps.
                rounds.push(callers);
                break;
            }
            rounds.push(free);
            waiting = callers;
        }
        rounds
    }
}

/// Ends the exclusive apps among the old pools. Their requests wait.
async fn make_way<'a>(replacements: impl IntoIterator<Item = &'a Replacement>) {
    let mut departures = Vec::new();
    for replacement in replacements {
        if let Some(old) = &replacement.old
            && replacement.is_exclusive_successor()
            && old.commands.role() != VersionRole::Barred
        {
            departures.push(old.commands.set_role(VersionRole::Paused));
        }
    }
    for gone in departures {
        gone.await;
    }
}

impl Replacement {
    /// Waits for the successor's build, unless nothing that works would be lost to a failure.
    pub async fn built(&self) -> anyhow::Result<()> {
        let Some((old, new)) = self.working() else { return Ok(()) };
        match new.build.wait().await {
            Ok(_) | Err(Unavailable::OnlyStatic) => Ok(()),
            Err(cause) => Err(blame(old, anyhow::anyhow!("{} cannot run: {cause}", new.service.id))),
        }
    }

    /// For the operator, once the change is certain and before the old pool is closed.
    pub fn announce(&self, has_deployed_versions: bool) -> String {
        let Some(new) = &self.new else { return format!("`{}` is no longer served from the folder", self.service) };
        let id = &new.service.id;
        if new.deployed().is_some() {
            new.note(Kind::Release, "has the service's new gates and secrets");
            return format!("{id} has the service's new gates and secrets");
        }
        let verb = if self.old.is_some() { "is replaced" } else { "is added" };
        new.note(Kind::Release, &format!("{verb}, as its files now say"));
        if has_deployed_versions && self.old.as_ref().is_some_and(|old| old.commands.role() != VersionRole::Traffic) {
            return format!("{id} {verb}, but has no traffic; `idlewake deploy` releases its code and other settings");
        }
        format!("{id} {verb}")
    }

    /// The old pool and the new, if the old one can serve.
    fn working(&self) -> Option<(&Arc<Version>, &Arc<Version>)> {
        let old = self.old.as_ref().filter(|old| old.build.program().is_some() && old.build.obstacle().is_none())?;
        Some((old, self.new.as_ref()?))
    }

    fn can_be_tried(&self) -> bool {
        self.working()
            .is_some_and(|(old, _)| old.commands.role() == VersionRole::Traffic && !old.commands.overrides().is_stopped)
    }

    fn is_running(&self) -> bool {
        self.old.as_ref().is_some_and(|old| old.pool.load().instances > 0)
    }

    fn is_exclusive(&self) -> bool {
        self.old.iter().chain(&self.new).any(|pool| pool.service.exclusive)
    }

    fn is_exclusive_successor(&self) -> bool {
        self.old.is_some() && self.new.is_some() && self.is_exclusive()
    }

    fn uses(&self, other: &Self) -> bool {
        other.service != self.service && self.new.as_ref().is_some_and(|new| new.service.uses.contains(&other.service))
    }

    async fn try_out(self, standard: Standard) -> anyhow::Result<()> {
        let Some((old, new)) = self.working() else { return Ok(()) };
        let handover = Handover {
            serving: vec![old.clone()],
            leaving: vec![old.clone()],
            coming: vec![(new.clone(), 1.0)],
            standard,
        };
        handover.run(async { Ok(()) }, async { Ok(()) }).await.map_err(|error| blame(old, error))
    }
}

/// Keeps the cause, to show to a developer in the browser.
fn blame(old: &Version, error: anyhow::Error) -> anyhow::Error {
    *old.failed_change.lock() = Some(format!("{error:#}"));
    error.context(format!("`{}` is left as it was", old.service.id.service))
}
