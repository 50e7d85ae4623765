//! Everything that a keeper needs to know, worked out by the proxy.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Shared;
use super::accounts::Account;
use super::orphans::Mark;
use crate::config::{Listen, Scaling};
use crate::launcher::{Launch, StandardStreams};

/// What an app inherits of the proxy's environment, beside `LC_*`. The rest may hold secrets.
const INHERITED: [&str; 6] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ"];

/// In the scratch folder, for `listen: unix`.
pub(super) const SOCKET_NAME: &str = "app.sock";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub entrypoint: String,
    pub folder: PathBuf,
    /// The app's whole environment.
    pub variables: BTreeMap<String, String>,
    pub account: Option<Account>,
    pub data_folder: PathBuf,
    pub own_folder: Option<PathBuf>,
    /// `TMPDIR`.
    pub temporary_folder: PathBuf,
    /// A folder that goes with the instance, for its Unix socket or for a build's temporary files.
    pub scratch_folder: Option<PathBuf>,
    pub mark: Mark,
    /// In bytes.
    pub memory_limit: Option<u64>,
    pub listen: Listen,
    pub port: u16,
    /// A port that the app insists on.
    pub fixed_port: Option<u16>,
    /// Whether a port of the app's own choosing will do.
    pub takes_any_port: bool,
    pub confine: bool,
    pub proxy_is_public: bool,
    pub sample_interval: Duration,
    pub page_out: bool,
    pub descriptor_limit: Option<u64>,
}

impl Job {
    pub fn new(launch: Launch, account: Option<Account>, port: u16, launcher: &Shared) -> Self {
        let settings = &launcher.settings;
        let Launch { service, command, own_folder, variables: own_variables, streams } = launch;
        let containment = &service.containment;
        let acts_on_usage = containment.memory.is_some()
            || matches!(&service.scaling, Scaling::Automatic(automatic) if automatic.needs_usage());
        let is_build = own_folder.is_some();
        let scratch_folder = (is_build || containment.listen == Listen::Unix)
            .then(|| std::env::temp_dir().join(format!("idlewake-{:016x}", fastrand::u64(..))));
        let temporary_folder = match &scratch_folder {
            Some(scratch) if is_build => scratch.clone(),
            _ => launcher.temporary_folders.of(&service.id.service),
        };
        let mut job = Self {
            entrypoint: command,
            own_folder,
            folder: service.folder.clone(),
            variables: BTreeMap::new(),
            account,
            data_folder: settings.data_folder.join(service.id.service.as_str()),
            temporary_folder,
            scratch_folder,
            mark: launcher.marks.next(),
            // The limit is the app's, and its compiler may need far more.
            memory_limit: if is_build { None } else { containment.memory },
            listen: containment.listen,
            port,
            fixed_port: containment.port,
            takes_any_port: matches!(streams, StandardStreams::Inherited),
            confine: containment.confine,
            proxy_is_public: settings.is_public,
            sample_interval: Duration::from_millis(if acts_on_usage { 500 } else { 5000 }),
            page_out: service.page_out,
            descriptor_limit: settings.descriptor_limit,
        };
        let is_inherited = |name: &String| {
            INHERITED.contains(&name.as_str()) || name.starts_with("LC_") || service.variables.passed.contains(name)
        };
        let proxys = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().filter(is_inherited).zip(value.into_string().ok()));
        job.variables = proxys
            .chain(job.local_variables().into_iter().map(|(name, value)| (name.into(), value)))
            .chain(own_variables)
            .collect();
        job
    }

    fn local_variables(&self) -> Vec<(&'static str, String)> {
        let paths = [("PWD", &self.folder), ("DATA_DIR", &self.data_folder), ("TMPDIR", &self.temporary_folder)];
        let mut variables: Vec<_> = paths.map(|(name, path)| (name, path.display().to_string())).into();
        variables.push(("PORT", self.port.to_string()));
        match self.listen {
            Listen::Port | Listen::Nothing => {}
            Listen::Inherited => variables.push(("LISTEN_FDS", "1".into())),
            Listen::Unix => {
                let socket = self.scratch_folder.as_ref().map(|folder| folder.join(SOCKET_NAME));
                variables.extend(socket.map(|socket| ("SOCKET", socket.display().to_string())));
            }
        }
        if let Some(Account { name, home, .. }) = &self.account {
            variables.extend([("USER", name.clone()), ("LOGNAME", name.clone()), ("HOME", home.display().to_string())]);
        }
        variables
    }
}
