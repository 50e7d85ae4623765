//! The keys of a service file that come from Google, and have an effect here.

pub(in crate::config) const KEYS: &[&str] = &[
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
