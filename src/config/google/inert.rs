//! Keys that are valid, and have nothing to act on here.

use super::flexible::{INERT_NETWORK_KEYS, INERT_RESOURCE_KEYS};
use super::runtime::CONFIG_KEYS;
use crate::config::error::{Problem, Result};
use crate::config::section::{Field, Section};

pub(in crate::config) const KEYS: &[&str] = &[
    "admin_console",
    "api_config",
    "api_version",
    "application",
    "auto_id_policy",
    "backends",
    "beta_settings",
    "builtins",
    "code_lock",
    "derived_file_type",
    "endpoints_api_service",
    "flexible_runtime_settings",
    "health_check",
    "libraries",
    "nobuild_files",
    "project",
    "runtime_channel",
    "service_account",
    "skip_files",
    "source_language",
    "standard_websocket",
    "threadsafe",
    "vm_health_check",
    "vm_settings",
    "vpc_access",
    "vpc_access_connector",
    "zones",
];

pub(in crate::config) const AUTOMATIC_KEYS: &[&str] = &[
    "cool_down_period_sec",
    "custom_metrics",
    "target_concurrent_requests",
    "target_request_count_per_sec",
    "target_network_sent_bytes_per_sec",
    "target_network_sent_packets_per_sec",
    "target_network_received_bytes_per_sec",
    "target_network_received_packets_per_sec",
    "target_disk_read_bytes_per_sec",
    "target_disk_read_ops_per_sec",
    "target_disk_write_bytes_per_sec",
    "target_disk_write_ops_per_sec",
];

const HANDLER_KEYS: &[&str] = &["application_readable", "auth_fail_action"];

/// Of these, only `warmup` does anything.
pub(in crate::config) const INBOUND_SERVICES: &[&str] = &[
    "warmup",
    "mail",
    "mail_bounce",
    "xmpp_message",
    "xmpp_subscribe",
    "xmpp_presence",
    "xmpp_error",
    "channel_presence",
    "rest",
];

/// One warning that names all of a service's inert keys. The keys must have been checked.
pub(in crate::config) fn warning(service: &Section<'_>) -> Result<Option<Problem>> {
    let mut names: Vec<_> = KEYS.iter().filter(|key| service.get(key).is_some()).map(|key| (*key).to_owned()).collect();
    for parent in ["resources", "network", "automatic_scaling", "runtime_config", "handlers"] {
        for map in service.read(parent, Field::items)?.unwrap_or_default() {
            names.extend(inert_names_under(parent, map)?);
        }
    }
    for name in service.read("inbound_services", |field| field.list(Field::text))?.unwrap_or_default() {
        if !name.eq_ignore_ascii_case("warmup") {
            names.push(format!("inbound_services.{name}"));
        }
    }
    if names.is_empty() {
        return Ok(None);
    }
    names.sort();
    names.dedup();
    Ok(Some(service.place.problem(format!("no effect here: {}", names.join(", ")), "leave as is for Google")))
}

fn inert_names_under(parent: &str, map: Field<'_>) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for field in map.entries()? {
        let is_inert = match parent {
            "resources" => INERT_RESOURCE_KEYS.contains(&field.key),
            "network" => INERT_NETWORK_KEYS.contains(&field.key),
            "runtime_config" => !CONFIG_KEYS.contains(&field.key),
            "handlers" => HANDLER_KEYS.contains(&field.key),
            _ => AUTOMATIC_KEYS.contains(&field.key),
        };
        if is_inert {
            names.push(format!("{parent}.{}", field.key));
        }
        if field.key == "cpu_utilization"
            && let Some(window) = field.entries()?.into_iter().find(|field| field.key != "target_utilization")
        {
            names.push(format!("cpu_utilization.{}", window.key));
        }
    }
    Ok(names)
}
