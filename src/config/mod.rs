//! Files to checked types. The only place that knows YAML.

pub mod duration;
mod error;
mod lifecycle;
mod names;
mod project;
mod scaling;
mod section;
mod service;
mod yaml;

pub use error::{Place, Problem, Problems};
pub use lifecycle::{Lifecycle, Limits, Preparation};
pub use names::{Name, VersionId, normalize_host};
pub use project::Project;
pub use scaling::{Automatic, Basic, Scaling, ScalingKind};
pub use section::closest;
pub use service::{Audience, Service};

#[cfg(test)]
mod tests;
