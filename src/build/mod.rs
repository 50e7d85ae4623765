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
use crate::config::{Listen, Service};
use crate::driver::{Context, Pool, Program, Unavailable};
use crate::launcher::{Ending, Launch, News};
use crate::store::files;
use crate::telemetry::{InstanceLog, Kind};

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
    context: Arc<Context>,
    state_folder: PathBuf,
    turns: Semaphore,
}

impl Builder {
    pub fn new(context: Arc<Context>, state_folder: PathBuf) -> Arc<Self> {
        Arc::new(Self { context, state_folder, turns: Semaphore::new(AT_ONCE) })
    }

    /// Gives the pool its program: now, or from the future that this returns, when the build is done.
    pub fn provide(self: &Arc<Self>, pool: &Arc<Pool>) -> Option<impl Future<Output = ()> + use<>> {
        let id = &pool.service.id;
        let folder = self.state_folder.join("builds").join(id.service.as_str()).join(id.version.as_str());
        match Recipe::plan(&pool.service, &folder) {
            Ok(recipe) if recipe.script.is_some() => {
                let (builder, pool) = (self.clone(), pool.clone());
                Some(async move {
                    let built = builder.build(&pool, &recipe, &folder).await;
                    pool.open(
                        built.map(|()| recipe.program).map_err(|error| Unavailable::Broken(format!("{error:#}"))),
                    );
                })
            }
            planned => {
                pool.open(planned.map(|recipe| recipe.program));
                None
            }
        }
    }

    async fn build(&self, pool: &Pool, recipe: &Recipe, folder: &Path) -> anyhow::Result<()> {
        let _turn = self.turns.acquire().await?;
        // Taken before the build, so that a file edited during it is not counted as built.
        let (service, planned, state_folder) = (pool.service.clone(), recipe.clone(), self.state_folder.clone());
        let stamp = tokio::task::spawn_blocking(move || stamp::of(&service, &planned, &state_folder)).await?;
        let stamp_file = folder.with_added_extension("stamp");
        let is_whole = folder.is_dir() && recipe.product.as_ref().is_none_or(|product| product.exists());
        if is_whole && stamp.is_some() && std::fs::read(&stamp_file).ok() == stamp {
            return Ok(());
        }
        if stamp.is_some() {
            let (folder, stamp_file) = (folder.to_owned(), stamp_file.clone());
            // Neither need exist.
            let _ = tokio::task::spawn_blocking(|| (std::fs::remove_file(stamp_file), std::fs::remove_dir_all(folder)))
                .await;
        }
        folder.parent().map_or(Ok(()), files::make_folder).context("cannot make the build folder")?;

        let began = Instant::now();
        let log = Arc::new(InstanceLog::new(self.context.telemetry.clone(), pool.service.id.clone(), None));
        log.event(Kind::Build, "building");
        let ending = tokio::time::timeout(TIME_LIMIT, self.run(&pool.service, recipe, folder, log.clone())).await;
        match ending.with_context(|| format!("the build took over {}", show(TIME_LIMIT)))? {
            Ending::Exited(0) => log.event(Kind::Build, &format!("built in {}", show(began.elapsed()))),
            ending => bail!("the build failed ({ending}); `idlewake logs {}` has its output", pool.service.id.service),
        }
        stamp.map_or(Ok(()), |stamp| files::write_whole(&stamp_file, &stamp, 0o600)).context("cannot note the build")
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
        let mut process = self.context.launcher.launch(Launch {
            service: worker.into(),
            // Tools keep caches at home, and a system user has none.
            command: format!(
                "set -e\n[ -w \"$HOME\" ] || export HOME=\"$BUILD_DIR\"\n{}",
                recipe.script.as_deref().unwrap_or_default()
            ),
            variables: variables.clone().into_iter().chain(service.source.build_variables.clone()).collect(),
            own_folder: Some(folder.into()),
            log,
        });
        loop {
            match process.news.recv().await {
                Some(News::Ended(ending)) => return ending,
                Some(_) => {}
                None => return Ending::lost(),
            }
        }
    }
}
