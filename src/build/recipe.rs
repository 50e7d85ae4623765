//! How one service is built and started.

use std::path::PathBuf;

use crate::supervisor::Program;

#[derive(Clone, Default)]
pub struct Recipe {
    /// The build's commands, for `sh -e` in the service's folder. What they make belongs in `$BUILD_DIR`.
    pub script: Option<String>,
    pub(super) inputs: Inputs,
    /// A path that the build makes in the source folder. The build runs again if it has gone.
    pub(super) product: Option<PathBuf>,
    /// The programs that the script relies on. A change in one calls for a new build.
    pub(super) tools: Vec<PathBuf>,
    pub program: Program,
}

/// The files whose change calls for a new build.
#[derive(Clone, Default)]
pub(super) enum Inputs {
    #[default]
    All,
    /// These files and folders.
    Paths(Vec<PathBuf>),
    /// The files whose relative path the function accepts.
    Matching(fn(&str) -> bool),
    /// The tool has a cache of its own, and is always run.
    LeftToTool,
}
