//! The keys of App Engine's flexible environment.

use crate::config::error::Result;
use crate::config::section::{Field, Section};

pub(super) const INERT_RESOURCE_KEYS: &[&str] = &["cpu", "disk_size_gb", "volumes"];
pub(super) const INERT_NETWORK_KEYS: &[&str] =
    &["name", "subnetwork_name", "instance_tag", "instance_ip_mode", "forwarded_ports"];

/// Whether the file is for the flexible environment.
pub(in crate::config) fn is_flexible(keys: &Section<'_>) -> Result<bool> {
    let env = keys.read("env", |field| field.one_of(&["standard", "flex", "flexible", "1", "2"]))?;
    Ok(matches!(env, Some("flex" | "flexible" | "2")) || keys.read("vm", Field::flag)? == Some(true))
}

pub(in crate::config) fn resources<'a>(keys: &Section<'a>) -> Result<Option<Section<'a>>> {
    keys.subsection("resources", &[&["memory_gb"], INERT_RESOURCE_KEYS].concat())
}

pub(in crate::config) fn network<'a>(keys: &Section<'a>) -> Result<Option<Section<'a>>> {
    keys.subsection("network", &[&["session_affinity"], INERT_NETWORK_KEYS].concat())
}

pub(in crate::config) fn cpu_utilization<'a>(automatic: &Section<'a>) -> Result<Option<Section<'a>>> {
    automatic.subsection("cpu_utilization", &["target_utilization", "aggregation_window_length_sec"])
}
