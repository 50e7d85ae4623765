//! The wiring: a project and its options to a running proxy, and back down.

mod shutdown;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context as _;
use tokio::task::JoinSet;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::admin::Admin;
use crate::build::Builder;
use crate::config::{Project, Service};
use crate::cron::Cron;
use crate::driver::{Budget, Context, Pool, PublicAddress, Unavailable};
use crate::launcher::local::{LocalLauncher, Settings};
use crate::proxy::{ListenAddress, Listeners, Site, Surroundings, Workers, random_secret};
use crate::routing::public_host;
use crate::store::StateFolder;
use crate::sys;
use crate::telemetry::{Console, Telemetry};
use crate::tls::{self, Tls};
use shutdown::StopSignals;

/// A longer list would push everything else off the screen.
const ANNOUNCED_SERVICES: usize = 20;

pub struct Options {
    pub listen: Vec<ListenAddress>,
    pub tls_listen: Vec<ListenAddress>,
    pub local_ca: std::path::PathBuf,
    pub workers: usize,
    /// Otherwise cron jobs run only on command.
    pub keeps_schedules: bool,
    /// Text to print once we are up, given the port.
    pub epilogue: Option<fn(u16) -> String>,
}

impl Options {
    /// Whether anything listens beyond loopback.
    pub fn is_public(&self) -> bool {
        self.listen.iter().chain(&self.tls_listen).any(ListenAddress::is_public)
    }
}

/// Serves until a signal says to stop. The calling runtime becomes the control thread.
pub async fn run(project: Project, state: StateFolder, options: Options) -> anyhow::Result<()> {
    let mut signals = StopSignals::watch()?;
    let descriptor_limit = sys::process::set_descriptor_limit(None)?;
    if let Some(tls) = project.front.tls.as_ref().filter(|_| options.tls_listen.is_empty()) {
        return Err(tls
            .place
            .problem(
                "tls is configured, and nothing listens for it",
                "add --tls-listen, as in --tls-listen 0.0.0.0:443",
            )
            .into());
    }
    let listeners = Listeners::bind(&options.listen, &options.tls_listen)?;
    let (addresses, tls_addresses) = (listeners.plain.clone(), listeners.tls.clone());
    let port = addresses.first().map_or(80, SocketAddr::port);
    let admin_socket = state.bind_admin_socket().context("cannot open the admin socket in the state folder")?;
    let is_public = options.is_public();
    let launcher = LocalLauncher::start(Settings { data_folder: state.data_folder(), is_public, descriptor_limit })
        .context("cannot start the spawner")?;
    for service in &project.services {
        launcher.vet(service).with_context(|| service.place.to_string())?;
    }

    let console = Console::start()?;
    let diagnostics = console.clone();
    tracing_subscriber::fmt()
        .with_writer(move || diagnostics.clone())
        .without_time()
        .with_target(false)
        .finish()
        .with(Targets::new().with_target("idlewake", tracing::Level::INFO))
        .init();
    let telemetry = Arc::new(Telemetry::new(console.clone()));
    let context = Arc::new(Context {
        project: project.name.clone(),
        database: state.open_database()?,
        budget: Budget::new(project.memory_budget),
        deployment_id: jiff::Timestamp::now().as_millisecond(),
        program: std::env::current_exe()?,
        launcher: Arc::new(launcher.clone()),
        telemetry: telemetry.clone(),
        control: tokio::runtime::Handle::current(),
    });
    let folders = tls::Folders { local_ca: options.local_ca, acme: state.acme_folder() };
    let tls = tls_addresses
        .first()
        .map(|address| Tls::start(&project, folders).map(|tls| (tls, address.port())))
        .transpose()?;
    let new_pool = |service: &Arc<Service>| {
        Pool::new(service.clone(), public_address(&project, service, port, tls.as_ref()), context.clone())
    };
    let pools = project.services.iter().map(new_pool).collect::<anyhow::Result<Vec<_>>>()?;
    let state_folder = state.path().canonicalize()?;
    let builder = Builder::new(context.clone(), state_folder.clone());
    let mut builds: JoinSet<()> = pools.iter().filter_map(|pool| builder.provide(pool)).collect();
    let cron = Arc::new(Cron::new(&project, &pools, &context)?);
    if options.keeps_schedules {
        cron.keep_schedules();
    }
    let budgeted = pools.clone();
    tokio::spawn(async move { context.budget.enforce(budgeted).await });
    let operator_password = random_secret()?;
    let surroundings = Surroundings { tls, plain_port: port, state_folder, operator_password: &operator_password };
    let workers = Workers::start(options.workers, listeners, &Arc::new(Site::new(&project, &pools, surroundings)?))?;

    announce(&console, &project, &addresses, &tls_addresses, &pools);
    if let Some(epilogue) = options.epilogue {
        console.print(format_args!("{}", epilogue(port)));
    }
    tokio::spawn(
        Admin {
            project,
            listeners: addresses,
            tls_listeners: tls_addresses,
            pools: pools.clone(),
            telemetry,
            cron: cron.clone(),
            operator_password,
        }
        .serve(admin_socket),
    );

    signals.next().await;
    console.print(format_args!("idlewake: stopping; a second signal skips the wait"));
    cron.close();
    builds.shutdown().await;
    for pool in pools.iter().filter(|pool| pool.program().is_none()) {
        pool.open(Err(Unavailable::Broken("the proxy stopped during its build".into())));
    }
    tokio::select! {
    () = shutdown::drain(workers, pools) => {}
           () = signals.next() => {}
       }
    launcher.finish().await;
    state.remove_admin_socket();
    console.finish();
    Ok(())
}

fn public_address(project: &Project, service: &Service, plain_port: u16, tls: Option<&(Tls, u16)>) -> PublicAddress {
    let host = public_host(project, service);
    let (scheme, port, usual) =
        tls.filter(|(tls, _)| tls.redirects(&host)).map_or(("http", plain_port, 80), |(_, port)| ("https", *port, 443));
    PublicAddress { scheme, authority: if port == usual { host } else { format!("{host}:{port}") } }
}

fn announce(console: &Console, project: &Project, plain: &[SocketAddr], tls: &[SocketAddr], pools: &[Arc<Pool>]) {
    let addresses: Vec<_> =
        plain.iter().map(SocketAddr::to_string).chain(tls.iter().map(|address| format!("{address} (TLS)"))).collect();
    console.print(format_args!("idlewake: serving {}, listening on {}", project.name, addresses.join(", ")));
    let shown = &pools[..pools.len().min(ANNOUNCED_SERVICES)];
    let width = shown.iter().map(|pool| pool.service.id.service.as_str().len()).max().unwrap_or(0);
    for pool in shown {
        console.print(format_args!(
            "  {:width$}  {:9}  {}",
            pool.service.id.service,
            pool.service.scaling.kind(),
            pool.url()
        ));
    }
    if pools.len() > shown.len() {
        console.print(format_args!("  and {} more; `idlewake status` lists them", pools.len() - shown.len()));
    }
}
