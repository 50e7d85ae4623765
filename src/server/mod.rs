//! The wiring: a project and its options to a running proxy, and back down.

mod front;
mod guests;
mod launchers;
mod signals;

pub use launchers::refuse_root;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::admin::Admin;
use crate::build::Builder;
use crate::config::Project;
use crate::cron::Cron;
use crate::deploy::Fleet;
use crate::launcher::local::{LocalLauncher, LocalSettings};
use crate::proxy::{ListenAddress, Listeners, ProxyContext, Site, Workers};
use crate::store::{Socket, StateFolder};
use crate::telemetry::{Console, Telemetry};
use crate::version::{Lineup, Registry};
use crate::{sys, tls};
use front::Front;
use launchers::Launchers;
use signals::{Stop, StopSignals};

pub const DEFAULT_PORT: u16 = 8080;
/// A longer list would push everything else off the screen.
const ANNOUNCED_SERVICES: usize = 20;

pub struct Options {
    /// With none, and no inherited listener, [`DEFAULT_PORT`] on loopback.
    pub listen: Vec<ListenAddress>,
    pub tls_listen: Vec<ListenAddress>,
    /// Where the admin API is to listen on TCP.
    pub admin: Option<ListenAddress>,
    pub admin_hosts: Vec<String>,
    /// Where a cluster's nodes fetch a version's files from.
    pub advertise: Option<std::net::IpAddr>,
    pub local_ca: PathBuf,
    pub workers: usize,
    /// Otherwise cron jobs run only on command.
    pub keeps_schedules: bool,
    /// Text to print once we are up, given the port.
    pub epilogue: Option<fn(u16) -> String>,
}

/// Where the services come from.
pub enum Supply {
    Files {
        path: PathBuf,
        watches: bool,
    },
    /// From `idlewake run`. The proxy ends with the last of them.
    Guests,
}

/// Serves until it is told to stop. The calling runtime becomes the control thread.
pub async fn run(project: Project, supply: Supply, state: StateFolder, options: Options) -> anyhow::Result<()> {
    let (mut signals, hangups) = (StopSignals::watch()?, signal(SignalKind::hangup())?);
    let descriptor_limit = sys::process::set_descriptor_limit(None)?;
    let (database, listeners) = (state.open_database()?, listen(&options)?);
    let (addresses, tls_addresses, is_public) = (listeners.plain.clone(), listeners.tls.clone(), listeners.is_public());
    let admin_socket = state.bind(Socket::Admin)?;
    let launcher =
        LocalLauncher::start(LocalSettings { data_folder: state.data_folder(), is_public, descriptor_limit })
            .context("cannot start the spawner")?;
    let console = start_console()?;
    let telemetry = Arc::new(Telemetry::start(console.clone(), &state.path().join("logs"))?);
    let registry = Registry::start(project.into(), database, telemetry.clone())?;

    let (state_folder, port) = (state.path().canonicalize()?, addresses.first().map(SocketAddr::port));
    let is_for_developer = !matches!(supply, Supply::Files { watches: false, .. });
    let proxy = Arc::new(ProxyContext::new(port, state_folder.clone(), is_for_developer, telemetry.clone())?);
    let site = Site::new(&registry.lineup(), None, proxy.clone(), None);
    let front = Arc::new(Front {
        launchers: Launchers {
            local: launcher.clone(),
            is_public,
            state_folder: state_folder.clone(),
            advertise: options.advertise,
            telemetry: telemetry.clone(),
            cluster: Default::default(),
        },
        cron: Arc::new(Cron::new(registry.clone(), options.keeps_schedules)),
        inner_site: watch::Sender::new(site.clone()),
        site: watch::Sender::new(site),
        proxy,
        tls_port: tls_addresses.first().map(SocketAddr::port),
        tls_folders: tls::Folders { local_ca: options.local_ca, acme: state.acme_folder() },
        tls: Default::default(),
        workers: options.workers,
        inner: Default::default(),
    });
    let builder = Builder::new(registry.clone(), Arc::new(launcher), state_folder.clone());
    let source = if let Supply::Files { path, .. } = &supply { Some(path.clone()) } else { None };
    let fleet = Fleet::start(registry.clone(), builder, front.clone(), state_folder, source)?;
    front.launchers.settle_survivors(&registry)?;

    // When one of these ends, so does the proxy.
    let mut errands = JoinSet::new();
    errands.spawn(signals::reload_on_hangup(hangups, fleet.clone(), console.clone()));
    let teller = console.clone();
    match supply {
        Supply::Files { watches: false, .. } => {}
        Supply::Files { watches: true, .. } => {
            drop(errands.spawn(fleet.clone().watch(move |news| teller.announce(news))?))
        }
        Supply::Guests => drop(errands.spawn(guests::host(state.bind(Socket::Guests)?, fleet.clone()))),
    }
    let workers = Workers::start(0..options.workers, &front.site)?;
    workers.listen(listeners);
    announce(&console, &registry.lineup(), &addresses, &tls_addresses);
    if let Some((epilogue, port)) = options.epilogue.zip(port) {
        console.print(format_args!("{}", epilogue(port)));
    }
    let admin = Arc::new(Admin {
        registry: registry.clone(),
        fleet,
        cron: front.cron.clone(),
        listeners: addresses,
        tls_listeners: tls_addresses,
        proxy: front.proxy.clone(),
        site: front.site.subscribe(),
        hosts: options.admin_hosts,
        dashboard: Default::default(),
    });
    if let Some(address) = options.admin {
        console.announce(&format!(
            "the admin API is on {}; `idlewake dashboard` has the link",
            admin.open_to_network(address)?.0
        ));
    }
    tokio::spawn(admin.serve(admin_socket));
    signals::notify(&[NotifyState::Ready]);

    let stop = tokio::select! {
        stop = signals.next() => stop,
        _ = errands.join_next() => Stop::ForGood,
    };
    signals::notify(&[NotifyState::Stopping]);
    console.announce("stopping; a second signal skips the wait");
    errands.shutdown().await;
    telemetry.alerts.forget_all();
    tokio::select! {
        () = drain(workers, &front, &registry, stop) => {}
        _ = signals.next() => {}
    }
    front.launchers.finish(stop == Stop::ForRestart).await;
    state.remove_sockets();
    telemetry.finish();
    Ok(())
}

fn listen(options: &Options) -> anyhow::Result<Listeners> {
    let mut listeners = Listeners::inherit()?;
    let by_default = options.listen.is_empty() && listeners.is_empty();
    listeners.bind(
        if by_default { &[ListenAddress::Loopback(DEFAULT_PORT)] } else { &options.listen },
        &options.tls_listen,
    )?;
    Ok(listeners)
}

fn start_console() -> std::io::Result<Console> {
    let console = Console::start()?;
    let diagnostics = console.clone();
    tracing_subscriber::fmt()
        .with_writer(move || diagnostics.clone())
        .without_time()
        .with_target(false)
        .finish()
        .with(Targets::new().with_target("idlewake", tracing::Level::INFO))
        .init();
    Ok(console)
}

/// Clients first, while the versions still run, so that even a queued request is served.
async fn drain(workers: Workers, front: &Front, registry: &Registry, stop: Stop) {
    front.cron.close();
    for building in registry.versions().iter().filter(|version| version.build.program().is_none()) {
        drop(building.commands.shut_down());
    }
    let limit =
        registry.versions().iter().map(|version| version.service.lifecycle.drain_timeout).max().unwrap_or_default();
    workers.drain(limit).await;
    front.drain_inner(limit).await;
    let ending = registry
        .versions()
        .into_iter()
        .filter(|version| stop == Stop::ForGood || !version.context.launcher.capabilities().outlives_proxy);
    ending.map(|version| version.commands.shut_down()).collect::<JoinSet<_>>().join_all().await;
}

fn announce(console: &Console, lineup: &Lineup, plain: &[SocketAddr], tls: &[SocketAddr]) {
    let addresses: Vec<_> =
        plain.iter().map(SocketAddr::to_string).chain(tls.iter().map(|address| format!("{address} (TLS)"))).collect();
    console.announce(&format!("serving {}, listening on {}", lineup.project.name, addresses.join(", ")));
    let shown: Vec<_> = lineup.versions.iter().take(ANNOUNCED_SERVICES).map(|versions| &versions[0]).collect();
    let width = shown.iter().map(|version| version.service.id.service.as_str().len()).max().unwrap_or(0);
    for version in &shown {
        let (id, kind) = (&version.service.id, version.service.scaling.kind());
        let copy = version.deployed().map(|_| format!("  (the deployed {})", id.version)).unwrap_or_default();
        console.print(format_args!("  {:width$}  {kind:9}  {}{copy}", id.service, version.url()));
    }
    if lineup.versions.len() > shown.len() {
        console.print(format_args!("  and {} more; `idlewake status` lists them", lineup.versions.len() - shown.len()));
    }
}
