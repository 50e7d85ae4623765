//! Keys that are valid, and have nothing to act on here.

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

pub(super) const RESOURCE_KEYS: &[&str] = &["cpu", "disk_size_gb", "volumes"];
pub(super) const NETWORK_KEYS: &[&str] =
    &["name", "subnetwork_name", "instance_tag", "instance_ip_mode", "forwarded_ports"];
const HANDLER_KEYS: &[&str] = &["application_readable", "auth_fail_action"];

/// Only the first does anything.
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

/// One line that names them all. The keys have been checked.
pub(in crate::config) fn warning(service: &Section<'_>) -> Result<Option<Problem>> {
    let mut names: Vec<_> = KEYS.iter().filter(|key| service.get(key).is_some()).map(|key| (*key).to_owned()).collect();
    for parent in ["resources", "network", "automatic_scaling", "runtime_config", "handlers"] {
        for map in service.read(parent, |field| field.list(Ok))?.unwrap_or_default() {
            for field in map.entries()? {
                let is_inert = match parent {
                    "resources" => RESOURCE_KEYS.contains(&field.key),
                    "network" => NETWORK_KEYS.contains(&field.key),
                    "runtime_config" => !CONFIG_KEYS.contains(&field.key),
                    "handlers" => HANDLER_KEYS.contains(&field.key),
                    _ => AUTOMATIC_KEYS.contains(&field.key),
                };
                names.extend(is_inert.then(|| format!("{parent}.{}", field.key)));
                if field.key == "cpu_utilization" {
                    let window = field.entries()?.into_iter().find(|field| field.key != "target_utilization");
                    names.extend(window.map(|field| format!("cpu_utilization.{}", field.key)));
                }
            }
        }
    }
    let inbound = service.read("inbound_services", |field| field.list(Field::text))?.unwrap_or_default();
    let unused = inbound.iter().filter(|name| !name.eq_ignore_ascii_case("warmup"));
    names.extend(unused.map(|name| format!("inbound_services.{name}")));
    names.sort();
    names.dedup();
    Ok((!names.is_empty())
        .then(|| service.place.problem(format!("no effect here: {}", names.join(", ")), "leave as is for Google")))
}
