//! `idlewake doctor`

use std::io::{self, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use crate::admin::AdminClient;
use crate::build::Recipe;
use crate::config::duration::show;
use crate::config::{Project, Service};
use crate::launcher::local::{LocalLauncher, Settings};
use crate::launcher::{Launch, Launcher, ProcessEvent, StandardStreams};
use crate::proxy::{self, ListenAddress, Listeners};
use crate::server::refuse_root;
use crate::store::StateFolder;
use crate::tls::{self, LocalCa};
use crate::upstream::Address;
use crate::version::Unavailable;

const ENOUGH_DESCRIPTORS: u64 = 16_384;
const ENOUGH_BACKLOG: u64 = 1024;
const SOON: Duration = Duration::from_secs(14 * 86_400);
const TRIAL_LIMIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The project, as `serve` takes it [default: this folder, if it has one]
    path: Option<PathBuf>,
    /// An address that `serve` is to listen on; may be repeated
    #[arg(long, value_name = "ADDR", default_value = "8080", alias = "tls-listen")]
    listen: Vec<ListenAddress>,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Grade {
    Ok,
    Warning,
    Problem,
}

type Finding = (Grade, String);

pub async fn run(args: Args, state: Option<&Path>) -> anyhow::Result<ExitCode> {
    let mut is_healthy = true;
    let mut tell = |subject: &str, (grade, text): Finding| {
        is_healthy &= grade != Grade::Problem;
        writeln!(io::stdout(), "{grade:8} {subject:13} {text}")
    };
    let is_public = args.listen.iter().any(|address| proxy::is_public(address.first()));
    for address in args.listen {
        tell("port", port(address, state).await)?;
    }
    limits().into_iter().try_for_each(|finding| tell("limits", finding))?;
    let folder = std::env::temp_dir().join(format!("idlewake-doctor-{:016x}", fastrand::u64(..)));
    let launcher =
        LocalLauncher::start(Settings { data_folder: folder.join("data"), is_public: false, descriptor_limit: None })?;
    let confined = confinement(&launcher).await;
    let _ = std::fs::remove_dir_all(folder);
    tell(
        "confinement",
        confined.unwrap_or_else(|error| (Grade::Problem, format!("no app can be started: {error:#}"))),
    )?;
    let authority = LocalCa::new(StateFolder::local_ca(state)?);
    tell("certificates", local_authority(&authority))?;

    match Project::load(args.path.as_deref().unwrap_or(".".as_ref())) {
        Err(problems) if args.path.is_none() && problems.0.iter().all(|problem| problem.place.file.is_dir()) => {
            tell("project", (Grade::Warning, "there is none here; `idlewake init` writes one".into()))?
        }
        Err(problems) => {
            problems.0.iter().try_for_each(|problem| tell("project", (Grade::Problem, problem.to_string())))?
        }
        Ok(project) => {
            project.warnings.iter().try_for_each(|warning| tell("project", (Grade::Warning, warning.to_string())))?;
            project.services.iter().try_for_each(|service| tell("toolchain", toolchain(service, &launcher)))?;
            for problem in
                project.services.iter().filter(|_| is_public).filter_map(|service| refuse_root(service).err())
            {
                tell("project", (Grade::Problem, problem.to_string()))?;
            }
            for pair in project.front.tls.iter().flat_map(|tls| &tls.certificates) {
                tell(
                    "certificates",
                    tls::expiry_of(pair)
                        .map_or_else(|problem| (Grade::Problem, problem.to_string()), |end| expiry(&pair.cert, end)),
                )?;
            }
        }
    }
    launcher.finish().await;
    Ok(if is_healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn port(address: ListenAddress, state: Option<&Path>) -> Finding {
    let number = address.first().port();
    let Err(error) = Listeners::default().bind(&[address], &[]) else {
        return (Grade::Ok, format!("{number} is free"));
    };
    let running = async { AdminClient::find(state).await?.status(None).await }.await;
    match (running, error.downcast_ref::<io::Error>().map(io::Error::kind)) {
        (Ok(proxy), _) if proxy.listeners.iter().chain(&proxy.tls_listeners).any(|own| own.port() == number) => {
            (Grade::Ok, format!("{number} is served by idlewake, for {}", proxy.folder.display()))
        }
        (_, Some(io::ErrorKind::PermissionDenied)) => {
            (Grade::Problem, format!("{number} is for root; have systemd open it, with a socket unit"))
        }
        _ => (Grade::Problem, format!("{error:#}")),
    }
}

fn limits() -> [Finding; 2] {
    let judge = |value: u64, enough, text: String, remedy| {
        if value >= enough { (Grade::Ok, text) } else { (Grade::Warning, format!("{text}; {remedy}")) }
    };
    let descriptors = crate::sys::limits::most_descriptors().unwrap_or(u64::MAX);
    let backlog = crate::sys::limits::listen_backlog();
    [
        judge(
            descriptors,
            ENOUGH_DESCRIPTORS,
            format!("{descriptors} open files"),
            "raise the hard limit, as with LimitNOFILE",
        ),
        judge(
            backlog,
            ENOUGH_BACKLOG,
            format!("{backlog} connections may wait to be accepted"),
            "raise net.core.somaxconn",
        ),
    ]
}

/// Runs an app that insists on a port, and sees whether it is moved to another.
async fn confinement(launcher: &LocalLauncher) -> anyhow::Result<Finding> {
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut process = launcher.launch(Launch {
        service: Service::from_text(&format!("{{entrypoint: app, port: {port}}}"))?.into(),
        command: format!("exec \"$PROGRAM\" sample-app --port {port}"),
        own_folder: None,
        variables: [("PROGRAM".into(), std::env::current_exe()?.display().to_string())].into(),
        streams: StandardStreams::Inherited,
    });
    let mut finding = None;
    loop {
        match tokio::time::timeout(TRIAL_LIMIT, process.events.recv()).await? {
            Some(ProcessEvent::Listening(address)) => {
                finding = Some(match address {
                    Address::Tcp(address) if address.port() != port => {
                        (Grade::Ok, "apps' listeners are kept on loopback".into())
                    }
                    _ => {
                        (Grade::Warning, "seccomp is refused here, so apps must bind 127.0.0.1:$PORT themselves".into())
                    }
                });
                process.signals.send(crate::launcher::Signal::Kill)?;
            }
            Some(ProcessEvent::Ended(ending)) => return finding.ok_or_else(|| anyhow::anyhow!("{ending}")),
            Some(_) => {}
            None => anyhow::bail!("the launcher lost it"),
        }
    }
}

fn toolchain(service: &Service, launcher: &LocalLauncher) -> Finding {
    let name = &service.id.service;
    match (Recipe::plan(service, Path::new("BUILD_DIR")), launcher.vet(service)) {
        (_, Err(error)) => (Grade::Problem, format!("{name}: {error:#}")),
        (Err(Unavailable::OnlyStatic), _) => (Grade::Ok, format!("{name} has only static files")),
        (Err(cause), _) => (Grade::Problem, format!("{name}: {cause}")),
        (Ok(recipe), _) => match recipe.missing_program(service) {
            Some(program) => (
                Grade::Problem,
                format!("{name}: `{program}` is not there, or not on PATH; install it, or correct the entrypoint"),
            ),
            None => (Grade::Ok, format!("{name} has what it needs to be built and started")),
        },
    }
}

fn local_authority(authority: &LocalCa) -> Finding {
    match authority.certificate_path() {
        Ok(path) => (
            Grade::Ok,
            format!("localhost names are signed by {}; `idlewake trust` says how to trust it", path.display()),
        ),
        Err(error) => (Grade::Problem, format!("{error:#}")),
    }
}

fn expiry(file: &Path, end: SystemTime) -> Finding {
    match end.duration_since(SystemTime::now()) {
        Ok(left) => (
            if left < SOON { Grade::Warning } else { Grade::Ok },
            format!("{} is valid for {} more", file.display(), show(left)),
        ),
        Err(_) => (Grade::Problem, format!("{} has expired; renew it", file.display())),
    }
}
