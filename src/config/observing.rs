//! The access log, and where alerts go.

use std::path::PathBuf;

use super::error::Result;
use super::section::{Field, Section};
use super::size::MEGABYTE;

pub(super) const KEYS: &[&str] = &["access_log", "alert_webhook"];

#[derive(Clone, Debug, Default)]
pub struct Observing {
    pub access_log: Option<AccessLog>,
    pub alert_webhook: Option<http::Uri>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AccessLog {
    /// `-` is standard output. By default the log is a file in the state folder.
    pub file: Option<PathBuf>,
    pub format: LogFormat,
    pub max_size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

impl Observing {
    pub(super) fn read(project: &Section<'_>) -> Result<Self> {
        Ok(Self {
            access_log: project.read("access_log", access_log)?.flatten(),
            alert_webhook: project.read("alert_webhook", Field::url)?,
        })
    }
}

fn access_log(field: Field<'_>) -> Result<Option<AccessLog>> {
    let usual = AccessLog { file: None, format: LogFormat::Text, max_size: 100 * MEGABYTE };
    if field.text().is_ok() {
        let wanted = field
            .flag()
            .map_err(|_| field.problem("must be true, false or hold keys", "write `{file: PATH, format: json}`"))?;
        return Ok(if wanted { Some(usual) } else { None });
    }
    let keys = field.section(&["file", "format", "max_size"])?;
    let file = keys.read("file", |file| {
        Ok(if file.is("-") { "-".into() } else { file.place.file.with_file_name(file.text()?) })
    })?;
    Ok(Some(AccessLog {
        file,
        format: keys.read("format", Field::choice)?.unwrap_or(usual.format),
        max_size: keys.read("max_size", Field::size)?.unwrap_or(usual.max_size),
    }))
}
