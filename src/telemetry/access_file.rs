//! Where the access log goes, which a reload may change.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::console::Console;
use super::log_file::Oldest;
use super::sink::Sink;
use crate::config::{AccessLog, LogFormat};

pub struct AccessFile {
    console: Console,
    usual_path: PathBuf,
    open: Mutex<Option<OpenLog>>,
}

#[derive(Clone)]
struct OpenLog {
    settings: AccessLog,
    sink: Arc<Sink>,
}

impl AccessFile {
    pub(super) fn new(console: Console, folder: &Path) -> Self {
        Self { console, usual_path: folder.join("access.log"), open: Mutex::default() }
    }

    /// Returns a step that puts the settings in force, and cannot fail.
    pub fn prepare(&self, settings: Option<&AccessLog>) -> anyhow::Result<impl FnOnce()> {
        let current = self.open.lock().clone();
        let next = match (settings, current) {
            (None, _) => None,
            (Some(settings), Some(current)) if current.settings == *settings => Some(current),
            (Some(settings), _) => Some(OpenLog { settings: settings.clone(), sink: self.sink_for(settings)? }),
        };
        Ok(move || *self.open.lock() = next)
    }

    /// Returns `None` if the project has no access log.
    pub fn current(&self) -> Option<(LogFormat, Arc<Sink>)> {
        self.open.lock().as_ref().map(|open| (open.settings.format, open.sink.clone()))
    }

    fn sink_for(&self, settings: &AccessLog) -> anyhow::Result<Arc<Sink>> {
        let path = settings.file.as_deref().unwrap_or(&self.usual_path);
        if path == "-" {
            return Ok(self.console.sink.clone());
        }
        Ok(Arc::new(Sink::to_file(path, settings.max_size, Oldest::Dropped)?))
    }
}
