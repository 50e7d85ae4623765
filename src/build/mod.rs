//! From a service's source to the program that its instances run.

mod recipe;
mod runtimes;
mod stamp;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use tokio::sync::Semaphore;
use tokio::time::Instant;

pub use recipe::Recipe;

use crate::config::duration::show;
use crate::config::{Build, Listen, Service, VersionId};
use crate::data::{self, Builds, Period};
use crate::files;
use crate::launcher::{Ending, Launch, Launcher, ProcessEvent, StandardStreams};
use crate::supervisor::Program;
use crate::telemetry::{InstanceLog, Kind};
use crate::version::{Registry, Unavailable, Version};

const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
/// Compilers and installers use every core themselves.
const AT_ONCE: usize = 2;

/// What package managers need of the proxy's environment to reach their registries. A final `*` matches any ending.
const TOOL_VARIABLES: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSL_CERT_*",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "XDG_CACHE_HOME",
    "PIP_*",
    "PYENV_*",
    "NPM_CONFIG_*",
    "YARN_*",
    "BUNDLE_*",
    "COMPOSER_*",
    "MAVEN_*",
    "JAVA_HOME",
    "GOPROXY",
    "GOPRIVATE",
    "GOSUMDB",
    "GONOSUMDB",
    "GOFLAGS",
    "GOPATH",
    "GOCACHE",
    "GOMODCACHE",
    "GOTOOLCHAIN",
];

pub struct Builder {
    registry: Arc<Registry>,
    launcher: Arc<dyn Launcher>,
    state_folder: PathBuf,
    turns: Semaphore,
}

impl Builder {
    pub fn new(registry: Arc<Registry>, launcher: Arc<dyn Launcher>, state_folder: PathBuf) -> Arc<Self> {
        Arc::new(Self { registry, launcher, state_folder, turns: Semaphore::new(AT_ONCE) })
    }

    /// Holds all of a version's builds.
    pub fn folder_of(&self, id: &VersionId) -> PathBuf {
        Builds::of(&self.state_folder, id).folder
    }

    /// Gives the version its program: now, or when the build is done. Closing the version ends the build.
    pub fn provide(self: &Arc<Self>, version: &Arc<Version>) {
        match Recipe::plan(&version.service, &self.folder_of(&version.service.id)) {
            Ok(outline) if outline.script.is_some() => {
                let (builder, version) = (self.clone(), version.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        built = builder.build(&version, outline) => version.open(built),
                        _ = version.build.wait() => {}
                    }
                });
            }
            planned => version.open(planned.map(|recipe| recipe.program)),
        }
    }

    /// A build has a folder named after its inputs, if they are known, so that a running app's is not built over.
    async fn build(&self, version: &Arc<Version>, outline: Recipe) -> Result<Program, Unavailable> {
        // Taken before the build, so that a file edited during it is not counted as built.
        let (built, state_folder) = (version.clone(), self.state_folder.clone());
        let stamp = move || stamp::of(&built.service, &outline, &state_folder, built.deployed().is_some());
        let stamp = tokio::task::spawn_blocking(stamp).await.unwrap_or_default();
        let folder = self.folder_of(&version.service.id).join(stamp.as_deref().unwrap_or("latest"));
        let recipe = Recipe::plan(&version.service, &folder)?;
        let done = folder.join(Builds::DONE);
        if stamp.is_none() || !done.exists() || recipe.product.as_ref().is_some_and(|product| !product.exists()) {
            let log =
                Arc::new(InstanceLog::new(self.registry.project.telemetry.clone(), version.service.id.clone(), None));
            let made = async {
                let _turn = self.turns.acquire().await?;
                let writes_beside_code = recipe.product.is_some() || version.service.source.build != Build::ByRuntime;
                let builds = Builds::of(&self.state_folder, &version.service.id);
                // Before the sweep, which removes the folders that may be all the record there is.
                builds.save_history(&builds.history()).context("cannot note the build")?;
                self.sweep(version, stamp.is_none().then_some(&folder), writes_beside_code).await;
                folder.parent().map_or(Ok(()), files::make_folder).context("cannot make the build folder")?;
                let began = Instant::now();
                log.event(Kind::Build, "building");
                let was_alone = self.is_folder_quiet(&version.service);
                let from = tokio::task::spawn_blocking(data::dividing_time).await?;
                let ending =
                    tokio::time::timeout(TIME_LIMIT, self.run(&version.service, &recipe, &folder, log.clone())).await;
                let was_alone = was_alone && self.is_folder_quiet(&version.service);
                let note = move || {
                    let mut history = builds.history();
                    history.push(data::Build { period: Period { from, to: data::dividing_time() }, was_alone });
                    builds.save_history(&history)
                };
                tokio::task::spawn_blocking(note).await?.context("cannot note the build")?;
                match ending.with_context(|| format!("the build took over {}", show(TIME_LIMIT)))? {
                    Ending::Exited(0) => log.event(Kind::Build, &format!("built in {}", show(began.elapsed()))),
                    ending => bail!("the build failed ({ending})"),
                }
                files::write_whole(&done, b"", 0o600).context("cannot note the build")
            };
            made.await
                .map_err(|error| Unavailable::BuildFailed { cause: format!("{error:#}"), output: log.last_output() })?;
        }
        if recipe.program.entrypoint.is_empty() {
            return Err(Unavailable::OnlyStatic);
        }
        Ok(Program { build_folder: Some(folder), ..recipe.program })
    }

    /// Removes the version's builds, but for those in use and the one to `keep`. Those count as done no longer if
    /// the coming build `outdates` what they left beside the code.
    async fn sweep(&self, version: &Version, keep: Option<&PathBuf>, outdates: bool) {
        let namesakes = self.registry.versions().into_iter().filter(|other| other.service.id == version.service.id);
        let in_use = namesakes.filter_map(|other| other.build.program()?.as_ref().ok()?.build_folder.clone());
        let kept: Vec<_> = in_use.chain(keep.cloned()).collect();
        let builds = Builds::of(&self.state_folder, &version.service.id);
        // What cannot be removed now is tried again with the next build.
        let _ = tokio::task::spawn_blocking(move || builds.sweep(&kept, outdates)).await;
    }

    /// Whether no app runs in the service's folder.
    fn is_folder_quiet(&self, service: &Service) -> bool {
        let versions = self.registry.versions();
        let mut there = versions.iter().filter(|version| version.service.folder == service.folder);
        there.all(|version| version.pool.load().instances == 0)
    }

    /// As an instance that listens on nothing: it has the app's user, and nothing of it outlives us.
    async fn run(&self, service: &Service, recipe: &Recipe, folder: &Path, log: Arc<InstanceLog>) -> Ending {
        let mut worker = service.clone();
        (worker.containment.listen, worker.containment.confine) = (Listen::Nothing, false);
        let is_for_tools = |name: &String| {
            let name = name.to_ascii_uppercase();
            TOOL_VARIABLES
                .iter()
                .any(|known| known.strip_suffix('*').map_or(name == *known, |prefix| name.starts_with(prefix)))
        };
        worker
            .variables
            .passed
            .extend(std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_for_tools));
        let Program { variables, .. } = &recipe.program;
        let mut process = self.launcher.launch(Launch {
            service: worker.into(),
            // Tools keep caches at home, and a system user has none.
            command: format!(
                "set -e\n[ -w \"$HOME\" ] || export HOME=\"$BUILD_DIR\"\n{}",
                recipe.script.as_deref().unwrap_or_default()
            ),
            variables: variables.clone().into_iter().chain(service.source.build_variables.clone()).collect(),
            own_folder: Some(folder.into()),
            streams: StandardStreams::Log(log),
        });
        loop {
            match process.events.recv().await {
                Some(ProcessEvent::Ended(ending)) => return ending,
                Some(_) => {}
                None => return Ending::lost(),
            }
        }
    }
}
