//! One service: App Engine's `app.yaml`, and our keys.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::error::{Place, Problem, Result};
use super::section::{Field, Section};
use super::{
    Containment, Data, ErrorPage, Handler, Health, Lifecycle, Limits, Listen, Login, Name, Nomad, Protection, Scaling,
    Source, Traffic, Variables, VersionId, containment, data, files, google, handlers, health, lifecycle,
    normalize_host, placement, scaling, source, traffic, variables,
};

const KEYS: &[&str] = &["service", "module", "version", "hosts", "internal", "exclusive", "uses"];
/// Those whose values are files.
const FILE_KEYS: [&str; 4] = ["env_file", "password_file", "waiting_page", "includes"];

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub id: VersionId,
    pub place: Place,
    /// Where the entrypoint runs. Absolute.
    pub folder: PathBuf,
    /// The files in which its settings stand. Absolute.
    pub setting_files: Vec<PathBuf>,
    /// The files in which its keys stand. Absolute.
    pub yaml_files: Vec<PathBuf>,
    /// Its `env_file`, and the file in which its password stands. Absolute.
    pub secret_files: Vec<PathBuf>,
    /// Whether a project file gives it keys, so that a service file alone would not describe it.
    pub is_overlaid: bool,
    pub source: Source,
    pub data: Data,
    /// The services that it calls.
    pub uses: Vec<Name>,
    pub variables: Variables,
    pub hosts: Vec<String>,
    /// Only local clients may reach it.
    pub internal: bool,
    /// An old process ends before its successor starts.
    pub exclusive: bool,
    pub scaling: Scaling,
    pub slots: u32,
    /// How many instances to keep frozen.
    pub standby: u32,
    /// Whether a frozen instance's memory is pushed to swap.
    pub page_out: bool,
    /// With none, it runs on this machine.
    pub nomad: Option<Nomad>,
    pub containment: Containment,
    pub health: Health,
    pub lifecycle: Lifecycle,
    pub limits: Limits,
    pub traffic: Traffic,
    pub handlers: Vec<Handler>,
    /// For a deployed version, the project's handlers, if they ask for other logins than its own do. Both hold.
    pub project_logins: Vec<Handler>,
    pub error_pages: Vec<ErrorPage>,
    /// What is valid, and will not do what was meant.
    pub warnings: Vec<Problem>,
}

pub(super) fn keys() -> Vec<&'static str> {
    [
        KEYS,
        &scaling::BLOCKS,
        &scaling::LOOSE_KEYS,
        scaling::STANDBY_KEYS,
        lifecycle::KEYS,
        variables::KEYS,
        containment::KEYS,
        health::KEYS,
        traffic::KEYS,
        source::KEYS,
        data::KEYS,
        placement::KEYS,
        handlers::KEYS,
        google::KEYS,
        google::INERT_KEYS,
    ]
    .concat()
}

impl Service {
    /// Its limit, or else the memory of App Engine's default instance class: F1, or B2 for basic and manual scaling.
    pub fn memory_mb(&self) -> u64 {
        self.containment
            .memory
            .map_or(if self.scaling.is_numbered() { 768 } else { 384 }, |bytes| bytes / super::size::MEGABYTE)
    }

    /// As if it were a file in the current folder.
    pub fn from_text(yaml: &str) -> Result<Self> {
        Self::from_file(super::yaml::parse(yaml, Place::file(Path::new("app.yaml")))?)
    }

    /// Stands in for a deployed version whose file can no longer be read.
    pub fn unreadable(id: VersionId, file: &Path, cause: String) -> Result<Self> {
        let mut service =
            Self::from_text(&format!("{{entrypoint: none, user: {}}}", rustix::process::geteuid().as_raw()))?;
        service.source.obstacle = Some(Place::file(file).problem(cause, "correct that and restart, or deploy again"));
        Ok(Self { id, folder: files::parent(file).into(), ..service })
    }

    pub(super) fn from_file(root: super::yaml::Node) -> Result<Self> {
        Self::read(&Field::root(&google::expand_includes(root)?).section(&keys())?, None, None)
    }

    fn scaling_warnings(&self) -> Vec<Problem> {
        let Scaling::Automatic(automatic) = &self.scaling else { return Vec::new() };
        let never_runs = !self.serves_http()
            && automatic.regimes().all(|regime| regime.min_instances == 0 && regime.rules.is_empty());
        let idle_worker = never_runs.then(|| {
            self.place.problem(
                "nothing will start this worker, since it takes no requests",
                "give it rules, or min_instances",
            )
        });
        scaling::warnings(automatic).into_iter().chain(idle_worker).collect()
    }

    /// Its service file, or else the project file. Absolute.
    pub fn file(&self) -> PathBuf {
        self.folder.join(self.place.file.file_name().unwrap_or_default())
    }

    /// Whether some path asks for a login.
    pub fn has_login(&self) -> bool {
        self.handlers.iter().chain(&self.project_logins).any(|handler| handler.login != Login::Optional)
    }

    /// Whether `other` has new gates or secrets, and can run the program that was built for this one.
    pub fn differs_only_in_protection(&self, other: &Self) -> bool {
        let mut same = Protection::of(other).apply_to(self);
        same.project_logins.clone_from(&other.project_logins);
        // The files that hold gates and secrets come and go with them.
        same.setting_files.clone_from(&other.setting_files);
        same.yaml_files.clone_from(&other.yaml_files);
        same.secret_files.clone_from(&other.secret_files);
        same.is_overlaid = other.is_overlaid;
        // A program has the PATH in it.
        same == *other && self.variables.values.get("PATH") == other.variables.values.get("PATH")
    }

    pub fn serves_http(&self) -> bool {
        self.containment.listen != Listen::Nothing
    }

    /// `listed_as` is the service's key in a project file.
    pub(super) fn read(keys: &Section<'_>, listed_as: Option<Name>, project: Option<&Section<'_>>) -> Result<Self> {
        Self::read_in(folder_of(&keys.place.file)?, keys, listed_as, project)
    }

    pub(super) fn read_in(
        folder: PathBuf,
        keys: &Section<'_>,
        listed_as: Option<Name>,
        project: Option<&Section<'_>>,
    ) -> Result<Self> {
        let name = match (keys.either("service", "module")?, listed_as) {
            (Some(field), Some(listed)) if field.name()? != listed => {
                let cause = format!("is `{}`, but the project file lists it as `{listed}`", field.text()?);
                return Err(field.problem(cause, "use one name in both places"));
            }
            (Some(field), _) => field.name()?,
            (None, listed) => listed.unwrap_or_else(Name::default_service),
        };
        let (mut source, handlers) = (Source::read(keys, &folder)?, handlers::read(keys, &folder)?);
        let nomad = Nomad::read(keys, project)?;
        let has_image = nomad.as_ref().and_then(Nomad::image).is_some();
        // A Procfile beside it is another service's.
        source.entrypoint.take_if(|_| has_image && keys.get("entrypoint").is_none());
        // An image is what a `custom` runtime's Dockerfile makes.
        source
            .obstacle
            .take_if(|_| has_image && source.runtime.as_ref().is_some_and(|runtime| runtime.name == "custom"));
        if !has_image && source.entrypoint.is_none() && source.runtime.is_none() && !source.is_static {
            let remedy =
                "add the command that starts it, such as `entrypoint: gunicorn -b :$PORT main:app`, or a `runtime`";
            return Err(keys.place.problem(format!("service `{name}` has no entrypoint"), remedy));
        }
        let mut warnings = Vec::from_iter(source.obstacle.clone());
        let scaling::Capacity { scaling, slots, exclusive, standby, page_out } = scaling::read(keys)?;
        let health = Health::read(keys)?;
        let mut containment = Containment::read(keys)?;
        containment.user.take_if(|_| nomad.is_some());
        let mut service = Self {
            id: VersionId {
                service: name,
                version: keys.read("version", Field::name)?.unwrap_or_else(Name::first_version),
            },
            place: keys.place.clone(),
            error_pages: handlers::error_pages(keys, &folder, &mut warnings)?,
            folder,
            setting_files: setting_files(keys),
            yaml_files: absolute(keys.fields().flat_map(files_with_keys)),
            secret_files: secret_files(keys),
            project_logins: Vec::new(),
            is_overlaid: false,
            data: Data::read(keys)?,
            uses: keys.read("uses", |field| field.list(Field::name))?.unwrap_or_default(),
            source,
            handlers,
            warnings,
            variables: Variables::read(keys)?,
            hosts: keys.read("hosts", |field| field.list(host))?.unwrap_or_default(),
            internal: keys.read("internal", Field::flag)?.unwrap_or(false),
            exclusive,
            traffic: Traffic::read(keys)?,
            lifecycle: Lifecycle::read(keys, &scaling, standby, &health, containment.listen)?,
            nomad,
            containment,
            health,
            standby,
            page_out,
            limits: Limits::read(keys, &scaling)?,
            scaling,
            slots,
        };
        let scaling_warnings = service.scaling_warnings();
        service
            .warnings
            .extend(google::inert_warning(keys)?.into_iter().chain(variables::warnings(keys)).chain(scaling_warnings));
        Ok(service)
    }
}

fn setting_files(keys: &Section<'_>) -> Vec<PathBuf> {
    let named = FILE_KEYS.iter().filter_map(|key| keys.get(key)?.list(Field::file).ok()).flatten();
    let pages = keys.get("error_handlers").and_then(|field| field.list(Field::entries).ok()).unwrap_or_default();
    let pages = pages.into_iter().flatten().filter(|field| field.key == "file");
    let pages = pages.filter_map(|field| Some(keys.place.file.with_file_name(field.text().ok()?)));
    absolute(named.chain(pages.filter(|page| page.is_file())).chain([keys.place.file.to_path_buf()]))
}

/// An included file's variables are merged into the service file's, and keep their own places.
fn files_with_keys(field: Field<'_>) -> Vec<PathBuf> {
    let inner = field.entries().unwrap_or_default();
    inner.iter().chain([&field]).map(|field| field.place.file.to_path_buf()).collect()
}

/// A key that the project file overrides counts too: its secret is no less of one.
fn secret_files(keys: &Section<'_>) -> Vec<PathBuf> {
    let named = keys.layers("env_file").chain(keys.layers("password_file"));
    let named = named.filter_map(|field| field.list(Field::file).ok()).flatten();
    absolute(named.chain(keys.layers("password").map(|field| field.place.file.to_path_buf())))
}

fn absolute(files: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let distinct: BTreeSet<_> = files.collect();
    distinct.into_iter().filter_map(|file| Some(folder_of(&file).ok()?.join(file.file_name()?))).collect()
}

pub(super) fn folder_of(file: &Path) -> Result<PathBuf> {
    files::parent(file)
        .canonicalize()
        .map_err(|error| Place::file(file).problem(format!("cannot open its folder: {error}"), "check the path"))
}

pub(super) fn host(field: Field<'_>) -> Result<String> {
    let text = field.text()?;
    let host = normalize_host(text).ok_or_else(|| {
        field.problem(
            format!("cannot hold `{text}`"),
            "give a name such as example.org, in ASCII, with no scheme, path or wildcard",
        )
    })?;
    Ok(host.into_owned())
}
