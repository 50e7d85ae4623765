//! How an instance listens, who it runs as, and how much it may use.

use std::time::Duration;

use super::error::Result;
use super::section::{Field, Section};
use super::size::MEGABYTE;

pub(super) const KEYS: &[&str] =
    &["http", "listen", "port", "confine", "user", "instance_class", "memory", "instance_hours"];

const NEEDING_HTTP: &[&str] = &[
    "listen",
    "hosts",
    "handlers",
    "standby",
    "readiness_check",
    "liveness_check",
    "max_requests",
    "inbound_services",
    "warmup_path",
    "start_path",
    "stop_path",
];

const CLASSES: [(&str, u64); 11] = [
    ("F1", 384),
    ("F2", 768),
    ("F4", 1536),
    ("F4_1G", 3072),
    ("B1", 384),
    ("B2", 768),
    ("B4", 1536),
    ("B4_1G", 3072),
    ("B8", 3072),
    ("F4_HIGHMEM", 3072),
    ("B4_HIGHMEM", 3072),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Containment {
    pub listen: Listen,
    /// A port that the app insists on.
    pub port: Option<u16>,
    pub confine: bool,
    pub user: Option<String>,
    /// In bytes.
    pub memory: Option<u64>,
    /// The time that all of a version's instances together may run in a day.
    pub daily_quota: Option<Duration>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames, serde::Serialize, serde::Deserialize,
)]
#[strum(serialize_all = "snake_case")]
pub enum Listen {
    /// On `$PORT`.
    Port,
    /// On descriptor 3, as with systemd's socket activation.
    Inherited,
    /// On the Unix socket at `$SOCKET`.
    Unix,
    /// A worker, with `http: false`.
    #[strum(serialize = "nothing")]
    Nothing,
}

impl Containment {
    pub(super) fn read(keys: &Section<'_>) -> Result<Self> {
        let listen = match keys.read("http", Field::flag)? {
            Some(false) => Listen::Nothing,
            _ => keys.read("listen", Field::choice)?.unwrap_or(Listen::Port),
        };
        let mut needing_http = NEEDING_HTTP.iter().chain(super::traffic::KEYS).filter_map(|key| keys.get(key));
        if let Some(field) = needing_http.find(|field| listen == Listen::Nothing && !field.is("nothing")) {
            return Err(
                field.problem("is for an app that takes requests, and this one listens on nothing", "remove it")
            );
        }
        if let Some(field) = keys.get("port").filter(|_| listen != Listen::Port) {
            return Err(field.problem("applies only to `listen: port`", "remove one of them"));
        }
        let class = keys.read("instance_class", |field| field.one_of(&CLASSES.map(|(name, _)| name)))?;
        let class_memory =
            CLASSES.iter().find(|(name, _)| Some(*name) == class).map(|(_, megabytes)| megabytes * MEGABYTE);
        let gigabytes = super::google::resources(keys)?.and_then(|resources| resources.get("memory_gb"));
        let gigabytes = gigabytes.map(|field| field.number(0.001..=100_000.0)).transpose()?;
        let class_memory = class_memory.or(gigabytes.map(|gigabytes: f64| (gigabytes * 1024.0) as u64 * MEGABYTE));
        let hours = keys.read("instance_hours", |field| field.number(0.0001..=24_000.0))?;
        Ok(Self {
            listen,
            port: keys.read("port", |field| field.number(1..=u16::MAX))?,
            confine: keys.read("confine", Field::flag)?.unwrap_or(true),
            user: keys.read("user", Field::text)?.map(str::to_owned),
            memory: keys.read("memory", Field::size)?.or(class_memory),
            daily_quota: hours.map(|hours: f64| Duration::from_secs_f64(hours * 3600.0)),
        })
    }
}
