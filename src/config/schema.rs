//! The JSON schema of the configuration files.

/// Editors check and complete files by this schema. A test keeps its keys equal to those that are read.
pub const SCHEMA: &str = include_str!("../../config/schema.json");
