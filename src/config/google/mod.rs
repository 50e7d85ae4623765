//! What an `app.yaml` means only because Google reads it so.

mod includes;
mod inert;
mod runtime;
mod scalar;

pub(super) use includes::expand as expand_includes;
pub(super) use inert::{
    AUTOMATIC_KEYS as INERT_AUTOMATIC_KEYS, INBOUND_SERVICES, KEYS as INERT_KEYS, warning as inert_warning,
};
pub(super) use runtime::obstacle;
pub use runtime::{Language, Runtime};
pub(super) use scalar::as_variable;

use super::error::Result;
use super::section::{Field, Section};

pub(super) const KEYS: &[&str] = &[
    "runtime",
    "runtime_config",
    "env",
    "vm",
    "main",
    "includes",
    "resources",
    "network",
    "app_engine_apis",
    "app_engine_bundled_services",
];

/// Whether the file is for the flexible environment.
pub(super) fn is_flexible(keys: &Section<'_>) -> Result<bool> {
    let env = keys.read("env", |field| field.one_of(&["standard", "flex", "flexible", "1", "2"]))?;
    Ok(matches!(env, Some("flex" | "flexible" | "2")) || keys.read("vm", Field::flag)? == Some(true))
}

pub(super) fn resources<'a>(keys: &Section<'a>) -> Result<Option<Section<'a>>> {
    keys.subsection("resources", &[&["memory_gb"], inert::RESOURCE_KEYS].concat())
}

pub(super) fn network<'a>(keys: &Section<'a>) -> Result<Option<Section<'a>>> {
    keys.subsection("network", &[&["session_affinity"], inert::NETWORK_KEYS].concat())
}

pub(super) fn cpu_utilization<'a>(automatic: &Section<'a>) -> Result<Option<Section<'a>>> {
    automatic.subsection("cpu_utilization", &["target_utilization", "aggregation_window_length_sec"])
}
