//! The wiring: a project and its options to a running proxy, and back down.

mod shutdown;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context as _;

use crate::admin::Admin;
use crate::config::{Project, Service};
use crate::driver::{Budget, Context, Pool};
use crate::launcher::local::{LocalLauncher, Settings};
use crate::proxy::{ListenAddress, Listeners, Site, Workers};
use crate::routing::public_host;
use crate::store::StateFolder;
use crate::sys;
use crate::telemetry::{Console, Telemetry};
use shutdown::StopSignals;

/// A longer list would push everything else off the screen.
const ANNOUNCED_SERVICES: usize = 20;

pub struct Options {
    pub listen: Vec<ListenAddress>,
    pub workers: usize,
    /// Text to print once we are up, given the port.
    pub epilogue: Option<fn(u16) -> String>,
}

/// Serves until a signal says to stop. The calling runtime becomes the control thread.
pub async fn run(project: Project, state: StateFolder, options: Options) -> anyhow::Result<()> {
    let mut signals = StopSignals::watch()?;
    let descriptor_limit = sys::process::set_descriptor_limit(None)?;
    let listeners = Listeners::bind(&options.listen)?;
    let addresses = listeners.addresses.clone();
    let port = addresses.first().map_or(80, SocketAddr::port);
    let admin_socket = state.bind_admin_socket().context("cannot open the admin socket in the state folder")?;
    let is_public = options.listen.iter().any(ListenAddress::is_public);
    let launcher = LocalLauncher::start(Settings { data_folder: state.data_folder(), is_public, descriptor_limit })
        .context("cannot start the spawner")?;
    for service in &project.services {
        launcher.vet(service).with_context(|| service.place.to_string())?;
    }

    let console = Console::start()?;
    let diagnostics = console.clone();
    tracing_subscriber::fmt().with_writer(move || diagnostics.clone()).without_time().with_target(false).init();
    let telemetry = Arc::new(Telemetry::new(console.clone()));
    let context = Arc::new(Context {
        project: project.name.clone(),
        budget: Budget::new(project.memory_budget),
        deployment_id: jiff::Timestamp::now().as_millisecond(),
        program: std::env::current_exe()?,
        launcher: Arc::new(launcher.clone()),
        telemetry: telemetry.clone(),
        control: tokio::runtime::Handle::current(),
    });
    let start_pool =
        |service: &Arc<Service>| Pool::start(service.clone(), authority(&project, service, port), context.clone());
    let pools: Vec<_> = project.services.iter().map(start_pool).collect();
    let budgeted = pools.clone();
    tokio::spawn(async move { context.budget.enforce(budgeted).await });
    let workers = Workers::start(options.workers, listeners, &Arc::new(Site::new(&project, &pools)))?;

    announce(&console, &project, &addresses, &pools);
    if let Some(epilogue) = options.epilogue {
        console.print(format_args!("{}", epilogue(port)));
    }
    tokio::spawn(Admin { project, listeners: addresses, pools: pools.clone(), telemetry }.serve(admin_socket));

    signals.next().await;
    console.print(format_args!("idlewake: stopping; a second signal skips the wait"));
    tokio::select! {
        () = shutdown::drain(workers, pools) => {}
        () = signals.next() => {}
    }
    launcher.finish().await;
    state.remove_admin_socket();
    console.finish();
    Ok(())
}

fn authority(project: &Project, service: &Service, port: u16) -> String {
    let host = public_host(project, service);
    if port == 80 { host } else { format!("{host}:{port}") }
}

fn announce(console: &Console, project: &Project, addresses: &[SocketAddr], pools: &[Arc<Pool>]) {
    let addresses: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
    console.print(format_args!("idlewake: serving {}, listening on {}", project.name, addresses.join(" and ")));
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
