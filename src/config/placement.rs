//! Where a service's instances run.

use super::error::Result;
use super::section::{Field, Section};

/// Valid for a service, and for a whole project.
pub(super) const KEYS: &[&str] = &["launcher", "nomad"];
const NOMAD_KEYS: &[&str] = &["driver", "image", "datacenters", "node_pool", "cpu"];
/// With what to do instead.
const LOCAL_ONLY: [(&str, &str); 6] = [
    ("standby", "use min_instances"),
    ("persist", "keep data in a database that every node can reach"),
    ("uses", "give the other service's public URL in env_variables"),
    ("confine", "remove it, and keep the nodes' ports closed to all but the proxy"),
    ("listen", "have the app listen on $HOST and $PORT"),
    ("port", "have the app listen on $HOST and $PORT"),
];
/// Nomad's own default.
const USUAL_CPU_MHZ: u32 = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Nomad {
    pub task: Task,
    pub datacenters: Vec<String>,
    pub node_pool: Option<String>,
    pub cpu_mhz: u32,
    /// An account on the nodes.
    pub user: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    /// The version's files, run by a driver.
    Files(Driver),
    Image(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Driver {
    RawExec,
    Exec,
}

impl Task {
    /// What to do when no node has its driver.
    pub fn how_to_enable(&self) -> &'static str {
        match self {
            Self::Files(Driver::RawExec) => {
                "raw_exec is off by default: add `plugin \"raw_exec\" { config { enabled = true } }` to the nodes' \
                 configuration, or use `nomad: {driver: exec}`"
            }
            Self::Files(Driver::Exec) => "the exec driver needs Linux nodes where Nomad runs as root",
            Self::Image(_) => "an image needs nodes where Docker runs",
        }
    }
}

impl Nomad {
    /// `None` for a service that runs on this machine.
    pub(super) fn read(service: &Section<'_>, project: Option<&Section<'_>>) -> Result<Option<Self>> {
        let layered = project.map_or_else(|| service.clone(), |project| project.clone().overlaid_with(service.clone()));
        let keys = layered.subsection("nomad", NOMAD_KEYS)?;
        if layered.read("launcher", |field| field.one_of(&["local", "nomad"]))? != Some("nomad") {
            return service
                .get("nomad")
                .map_or(Ok(None), |field| Err(field.problem("applies only on Nomad", "add `launcher: nomad`")));
        }
        let get = |key| keys.as_ref().and_then(|keys| keys.get(key));
        let task = match (get("image"), get("driver")) {
            (Some(_), Some(driver)) => {
                return Err(driver.problem("is for files, and an image runs under Docker", "keep one"));
            }
            (Some(image), None) => Task::Image(image.text()?.into()),
            (None, driver) => Task::Files(driver.map_or(Ok(Driver::RawExec), Field::choice)?),
        };
        let is_image = matches!(task, Task::Image(_));
        let is_off = |field: &Field<'_>| field.flag().is_ok_and(|flag| !flag);
        for (key, remedy) in LOCAL_ONLY {
            let is_harmless = |field: &Field<'_>| match key {
                "confine" => is_off(field),
                "standby" => field.is("0"),
                "listen" => field.is("port") || field.is("nothing"),
                "port" => is_image,
                _ => false,
            };
            if let Some(field) = service.get(key).filter(|field| !is_harmless(field)) {
                return Err(field.problem("cannot work on Nomad", remedy));
            }
        }
        if let Some(field) = service.get("build").filter(|field| is_image && !is_off(field)) {
            return Err(field.problem("cannot change an image", "remove it"));
        }
        // Google's clock speeds for each class.
        let by_class = service
            .read("instance_class", Field::text)?
            .and_then(|class| class.get(1..2)?.parse::<u32>().ok())
            .map(|size| size * 600);
        Ok(Some(Self {
            task,
            datacenters: get("datacenters")
                .map_or(Ok(vec!["*".into()]), |field| field.list(|item| Ok(item.text()?.into())))?,
            node_pool: get("node_pool").map(Field::text).transpose()?.map(String::from),
            cpu_mhz: get("cpu")
                .map(|field| field.number(1..=1_000_000))
                .transpose()?
                .or(by_class)
                .unwrap_or(USUAL_CPU_MHZ),
            user: service.read("user", Field::text)?.map(String::from),
        }))
    }

    pub fn image(&self) -> Option<&str> {
        if let Task::Image(image) = &self.task { Some(image) } else { None }
    }
}
