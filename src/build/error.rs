//! Why a service has no recipe.

use crate::version::Unavailable;

#[derive(Debug)]
pub enum PlanError {
    /// The service has static files and no app.
    OnlyStatic,
    /// The service cannot run until its owner changes something.
    Broken { cause: String, remedy: String },
}

impl PlanError {
    pub(super) fn broken(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Broken { cause: cause.into(), remedy: remedy.into() }
    }
}

impl From<PlanError> for Unavailable {
    fn from(error: PlanError) -> Self {
        match error {
            PlanError::OnlyStatic => Self::OnlyStatic,
            PlanError::Broken { cause, remedy } => Self::Broken(format!("{cause}; {remedy}")),
        }
    }
}
