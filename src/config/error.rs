//! What is wrong with a file, where, and what to do about it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

/// A file, and a line in it where one is to blame.
#[derive(Clone, Debug, Eq, Serialize)]
pub struct Place {
    pub file: Arc<Path>,
    pub line: Option<usize>,
}

impl Place {
    pub fn file(file: &Path) -> Self {
        Self { file: file.into(), line: None }
    }

    pub fn at_line(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }

    pub fn problem(&self, cause: impl Into<String>, remedy: impl Into<String>) -> Problem {
        Problem { place: self.clone(), cause: cause.into(), remedy: remedy.into() }
    }
}

/// A setting that has only moved to another line has not changed.
impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        self.file == other.file
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{place}: {cause}; {remedy}")]
pub struct Problem {
    #[serde(flatten)]
    pub place: Place,
    pub cause: String,
    pub remedy: String,
}

/// The first problem of each service, so that one run shows every file that needs work.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

pub(super) type Result<T> = std::result::Result<T, Problem>;
