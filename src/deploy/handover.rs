//! Trying a version before it gets traffic.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use http::uri::PathAndQuery;
use jiff::Timestamp;

use crate::config::duration::show;
use crate::delivery::{Delivery, Destination, OwnRequest};
use crate::engine::VersionRole;
use crate::supervisor::quoted_output;
use crate::version::{OperationError, Unavailable, Version};

/// How long an app that answers no requests must stay up.
const SILENT_TRIAL: Duration = Duration::from_secs(1);
/// For an app's last lines to arrive, after it has failed a request.
const OUTPUT_DELAY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standard {
    /// A status below 500.
    Sound,
    /// Any status: a developer wants to see the app's own error page.
    Answering,
}

pub(super) struct Handover {
    /// Those whose load is to be carried.
    pub serving: Vec<Arc<Version>>,
    /// Those of them that will have no traffic.
    pub leaving: Vec<Arc<Version>>,
    /// Each with the share that it is about to have.
    pub coming: Vec<(Arc<Version>, f64)>,
    pub standard: Standard,
}

impl Handover {
    /// `prepare` runs before anything starts, but after an exclusive app has ended. `commit` runs if every trial passes.
    pub async fn run(
        self,
        prepare: impl Future<Output = anyhow::Result<()>>,
        commit: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let ends_first = self.ends_leaving_first(false);
        self.run_in_turn(ends_first, prepare, commit).await
    }

    /// Whether the leaving versions end before any other starts: if one is exclusive, or the caller `insists`.
    pub fn ends_leaving_first(&self, insists: bool) -> bool {
        let fresh = self.fresh();
        let is_exclusive = fresh.iter().copied().chain(&self.leaving).any(|pool| pool.service.exclusive);
        !fresh.is_empty() && (is_exclusive || insists)
    }

    /// The coming versions that have no traffic yet.
    fn fresh(&self) -> Vec<&Arc<Version>> {
        self.coming.iter().map(|(pool, _)| pool).filter(|pool| pool.commands.role() != VersionRole::Traffic).collect()
    }

    /// As [`Self::run`], for a caller that has asked [`Self::ends_leaving_first`] itself.
    pub async fn run_in_turn(
        self,
        makes_way: bool,
        prepare: impl Future<Output = anyhow::Result<()>>,
        commit: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let counts: Vec<_> = self.coming.iter().map(|(pool, share)| self.instances_for(pool, *share)).collect();
        let fresh = self.fresh();
        let involved = || fresh.iter().copied().chain(&self.leaving);
        let duties: Vec<_> = involved().map(|pool| (pool, pool.commands.role())).collect();

        let attempt = async {
            if makes_way {
                send_away(&self.leaving, VersionRole::Paused).await;
            }
            prepare.await?;
            fresh.iter().for_each(|pool| drop(pool.commands.set_role(VersionRole::Addressed)));
            for ((pool, _), count) in self.coming.iter().zip(counts) {
                trial(pool, count, self.standard)
                    .await
                    .with_context(|| format!("{} did not start", pool.service.id))?;
            }
            commit.await
        };
        let result = attempt.await;
        if result.is_err() {
            let gone = send_away(fresh.iter().copied(), VersionRole::Barred);
            if makes_way {
                gone.await;
            }
            duties.into_iter().for_each(|(pool, duty)| drop(pool.commands.set_role(duty)));
        }
        result
    }

    fn instances_for(&self, pool: &Version, share: f64) -> u32 {
        let (mut instances, mut requests) = (0, 0);
        for load in self.serving.iter().map(|version| version.pool.load()) {
            instances += load.serving;
            requests += load.waiting + load.in_flight;
        }
        let needed = (instances as f64).max(requests as f64 / f64::from(pool.service.slots));
        ((needed * share).ceil() as u32).max(1)
    }
}

fn send_away<'a, P: IntoIterator<Item = &'a Arc<Version>>>(
    pools: P,
    duty: VersionRole,
) -> impl Future<Output = ()> + use<P> {
    let departures: Vec<_> = pools.into_iter().map(|pool| pool.commands.set_role(duty)).collect();
    async {
        for gone in departures {
            gone.await;
        }
    }
}

async fn trial(pool: &Arc<Version>, count: u32, standard: Standard) -> anyhow::Result<()> {
    match pool.build.wait().await {
        Err(Unavailable::OnlyStatic) => return Ok(()),
        built => built?,
    };
    ensure!(!pool.commands.overrides().is_stopped, "it is stopped; use `idlewake start {}` first", pool.service.id);
    let began = Timestamp::now();
    let serves = || pool.pool.load().serving > 0;
    match pool.commands.warm(count).await {
        // Memory may not allow them all, until the old ones have gone.
        Err(OperationError::Undone) if serves() => {}
        Err(OperationError::Undone) => bail!("memory_budget or instance_hours left no room for an instance"),
        warmed => warmed?,
    }
    // Listening proves little: gunicorn listens even when the app cannot be imported.
    let (service, root) = (&pool.service, PathAndQuery::from_static("/"));
    let (host, path) = match &service.health.readiness {
        Some(check) => (check.host.as_deref(), check.path.as_ref()),
        None => (None, Some(&root)),
    };
    let verdict = match path.filter(|_| service.serves_http() && serves()) {
        Some(path) => {
            let request = OwnRequest { purpose: "its trial", host, path, headers: &[], reroute: None };
            let mut delivery =
                Delivery::to(Destination { version: pool.clone(), instance_number: None, names_version: true });
            match tokio::time::timeout(service.lifecycle.start_timeout, request.send(&mut delivery)).await {
                Ok(Ok(status)) if status.is_server_error() && standard == Standard::Sound => {
                    Err(anyhow!("it answered GET {path} with {status}"))
                }
                Ok(Ok(_)) => Ok(()),
                Ok(Err(error)) => Err(anyhow!("GET {path} failed: {error}")),
                Err(_) => Err(anyhow!(
                    "GET {path} had not ended after {}; a readiness_check names another path",
                    show(service.lifecycle.start_timeout)
                )),
            }
        }
        None => {
            tokio::time::sleep(SILENT_TRIAL).await;
            Ok(())
        }
    };
    if verdict.is_err() {
        tokio::time::sleep(OUTPUT_DELAY).await;
    }
    match pool.last_failure().filter(|failure| failure.time >= began) {
        Some(failure) => bail!("{failure}"),
        None => verdict.map_err(|cause| anyhow!("{cause}{}", quoted_output(&pool.last_output()))),
    }
}
