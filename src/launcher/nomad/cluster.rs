//! Our jobs as Nomad sees them. A job that no instance claims is removed.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::Method;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::Instant;

use super::answers::{Allocation, ListedJob};
use super::api::{CALL_LIMIT, NomadApi, RETRY_PAUSE};
use super::archive_server::ArchiveServer;
use super::job::{self, NodePreferences};
use crate::config::VersionId;
use crate::files::write_whole;
use crate::telemetry::{Condition, Raised, Telemetry};

/// This file holds what tells this state folder's jobs from all others.
const OWNER_FILE: &str = "nomad.id";
/// A node that did not answer is avoided this long, which is enough for Nomad to miss its heartbeats too.
const SUSPICION: Duration = Duration::from_secs(45);
/// How many logs are followed as streams. The rest are polled.
const LOG_STREAMS: usize = 64;

pub struct Cluster {
    pub(super) api: NomadApi,
    pub(super) archives: ArchiveServer,
    pub(super) log_streams: Semaphore,
    pub(super) view: watch::Sender<ClusterView>,
    /// The start of each of our jobs' names.
    prefix: String,
    owner_file: PathBuf,
    telemetry: Arc<Telemetry>,
    /// The version that wants each job.
    claims: Mutex<HashMap<String, VersionId>>,
    /// What an earlier proxy left, while pools may still adopt it.
    survivors: Mutex<Survivors>,
    /// This is notified when a job may be left that nothing claims.
    untidy: Notify,
    tidying: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct ClusterView {
    /// Each job's first allocation. Nomad makes a second only to move an instance, which we replace instead.
    pub allocations: HashMap<String, Allocation>,
    /// The nodes that did not answer us, and when.
    suspects: HashMap<String, Instant>,
    /// Whether Nomad has answered, or failed to.
    is_known: bool,
}

enum Survivors {
    Unread,
    Waiting(Vec<ListedJob>),
    Settled,
}

/// An instance's hold on its job.
pub(super) struct JobClaim {
    pub cluster: Arc<Cluster>,
    pub job: String,
}

impl ClusterView {
    pub fn suspects(&self, node: &str) -> bool {
        self.suspects.get(node).is_some_and(|since| since.elapsed() < SUSPICION)
    }
}

impl Cluster {
    /// Whether jobs may be left from an earlier run.
    pub fn was_used(state_folder: &Path) -> bool {
        state_folder.join(OWNER_FILE).exists()
    }

    /// Call it on the control thread. Nomad need not be reachable yet.
    pub fn connect(
        state_folder: &Path,
        advertise: Option<IpAddr>,
        telemetry: Arc<Telemetry>,
    ) -> anyhow::Result<Arc<Self>> {
        let api = NomadApi::from_environment()?;
        let file = state_folder.join(OWNER_FILE);
        let survivors = if file.exists() { Survivors::Unread } else { Survivors::Settled };
        if !file.exists() {
            write_whole(&file, format!("{:08x}", fastrand::u32(..)).as_bytes(), 0o600)
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        let cluster = Arc::new(Self {
            api,
            archives: ArchiveServer::new(state_folder, advertise)?,
            log_streams: Semaphore::new(LOG_STREAMS),
            view: watch::Sender::default(),
            prefix: format!("idlewake-{}-", crate::config::read_text(&file)?.trim()),
            owner_file: file,
            telemetry,
            claims: Mutex::default(),
            survivors: survivors.into(),
            untidy: Notify::new(),
            tidying: Default::default(),
        });
        tokio::spawn(cluster.clone().follow());
        tokio::spawn(cluster.clone().keep_tidy());
        Ok(cluster)
    }

    /// Call it once every version has had its chance to adopt.
    pub fn abandon_survivors(&self) {
        *self.survivors.lock() = Survivors::Settled;
        self.untidy.notify_one();
    }

    /// Removes all of our jobs. Call it at shutdown, when no instance is wanted any more.
    pub async fn finish(&self) {
        self.claims.lock().clear();
        self.abandon_survivors();
        match tokio::time::timeout(CALL_LIMIT, self.tidy()).await.context("no answer in time").flatten() {
            // With no job left, the next proxy need not ask for any.
            Ok(()) => {
                let _ = std::fs::remove_file(&self.owner_file);
            }
            Err(error) => tracing::warn!(
                "jobs named {}* may be left on Nomad until the next start: {error:#}; if the cluster is gone for good, remove {}",
                self.prefix,
                self.owner_file.display()
            ),
        }
    }

    pub(super) fn claim_new(self: &Arc<Self>, id: &VersionId) -> JobClaim {
        self.claim(format!("{}{:.40}-{:.20}-{:08x}", self.prefix, id.service, id.version, fastrand::u32(..)), id)
    }

    /// Claims the running jobs that run just what this version would run now. They are given by their instances' names.
    pub(super) async fn claim_survivors(
        self: &Arc<Self>,
        id: &VersionId,
        fingerprint: &str,
    ) -> BTreeMap<u32, JobClaim> {
        let _ = self.view.subscribe().wait_for(|view| view.is_known).await;
        let mut claims = BTreeMap::new();
        let Survivors::Waiting(jobs) = &mut *self.survivors.lock() else { return claims };
        for job in jobs.extract_if(.., |job| job::is_of(job, id)) {
            let is_running = self.view.borrow().allocations.get(&job.id).is_some_and(Allocation::keeps_running);
            if is_running && let Some(name) = job::instance_name(&job, fingerprint) {
                claims.entry(name).or_insert_with(|| self.claim(job.id, id));
            }
        }
        self.untidy.notify_one();
        claims
    }

    fn claim(self: &Arc<Self>, job: String, id: &VersionId) -> JobClaim {
        self.claims.lock().insert(job.clone(), id.clone());
        JobClaim { cluster: self.clone(), job }
    }

    pub(super) fn preferences(&self, id: &VersionId) -> NodePreferences {
        let view = self.view.borrow();
        let mut preferences = NodePreferences::default();
        preferences.avoided.extend(view.suspects.keys().filter(|node| view.suspects(node)).cloned());
        for (job, version) in self.claims.lock().iter() {
            if version == id
                && let Some(sibling) = view.allocations.get(job)
            {
                *preferences.siblings.entry(sibling.node.clone()).or_default() += 1;
            }
        }
        preferences
    }

    pub(super) fn suspect(&self, node: &str) {
        self.view.send_modify(|view| {
            view.suspects.retain(|_, since| since.elapsed() < SUSPICION);
            view.suspects.insert(node.into(), Instant::now());
        });
    }

    pub(super) fn raise_stuck(&self, cause: &anyhow::Error) -> Raised {
        let message = format!("scaling is stuck, and running instances go on serving: {cause:#}");
        self.telemetry.alerts.raise(Condition::ScalingStuck, &format!("Nomad at {}", self.api.address), &message)
    }

    async fn jobs(&self) -> anyhow::Result<Vec<ListedJob>> {
        self.api.call(Method::GET, &format!("jobs?meta=true&prefix={}", self.prefix), None).await
    }

    /// Keeps the view up to date, with one blocking query for all of our allocations.
    async fn follow(self: Arc<Self>) {
        let filter = serde_urlencoded::to_string([("filter", format!("JobID contains \"{}\"", self.prefix))])
            .unwrap_or_default();
        let target = format!("allocations?resources=true&{filter}");
        let mut index = 0;
        let mut alert = None;
        loop {
            let read = async {
                self.read_survivors().await?;
                self.api.next(&target, &mut index).await
            };
            match read.await {
                Ok(allocations) => {
                    let was_unreachable = alert.take().is_some();
                    if was_unreachable {
                        self.untidy.notify_one();
                    }
                    self.update_view(allocations);
                }
                Err(error) => {
                    index = 0;
                    alert.get_or_insert_with(|| self.raise_stuck(&error));
                    self.view.send_modify(|view| view.is_known = true);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Lists the jobs of an earlier proxy, unless that has been done.
    async fn read_survivors(&self) -> anyhow::Result<()> {
        if !matches!(*self.survivors.lock(), Survivors::Unread) {
            return Ok(());
        }
        let jobs = self.jobs().await?;
        // The survivors may have been abandoned during the call.
        let mut survivors = self.survivors.lock();
        if matches!(*survivors, Survivors::Unread) {
            *survivors = Survivors::Waiting(jobs);
        }
        Ok(())
    }

    fn update_view(&self, mut allocations: Vec<Allocation>) {
        let is_stray = |found: &Allocation| found.keeps_running() && !self.claims.lock().contains_key(&found.job);
        if allocations.iter().any(is_stray) {
            self.untidy.notify_one();
        }
        allocations.sort_by_key(|allocation| allocation.create_index);
        self.view.send_modify(|view| {
            view.is_known = true;
            view.allocations.clear();
            for allocation in allocations {
                view.allocations.entry(allocation.job.clone()).or_insert(allocation);
            }
        });
    }

    async fn keep_tidy(self: Arc<Self>) {
        loop {
            self.untidy.notified().await;
            while self.tidy().await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Removes each job that is neither claimed nor waiting to be adopted.
    async fn tidy(&self) -> anyhow::Result<()> {
        let _alone = self.tidying.lock().await;
        for job in self.jobs().await? {
            let may_be_adopted = match &*self.survivors.lock() {
                Survivors::Unread => true,
                Survivors::Waiting(jobs) => jobs.iter().any(|survivor| survivor.id == job.id),
                Survivors::Settled => false,
            };
            if !may_be_adopted && !self.claims.lock().contains_key(&job.id) {
                self.api.read(Method::DELETE, &format!("job/{}?purge=true", job.id), None).await?;
            }
        }
        Ok(())
    }
}

impl Drop for JobClaim {
    fn drop(&mut self) {
        self.cluster.claims.lock().remove(&self.job);
        self.cluster.untidy.notify_one();
    }
}
