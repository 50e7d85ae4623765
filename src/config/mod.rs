//! Files to checked types. The only place that knows YAML.

mod containment;
pub mod duration;
mod error;
mod front;
mod health;
mod lifecycle;
mod names;
mod project;
mod scaling;
mod section;
mod service;
pub mod size;
mod text;
mod traffic;
mod variables;
mod yaml;

pub use containment::{Containment, Listen};
pub use error::{Place, Problem, Problems};
pub use front::{Acme, CertificatePair, Challenge, ConnectionLimits, Front, Tls};
pub use health::{Check, Health};
pub use lifecycle::{Lifecycle, Limits, Preparation};
pub use names::{Name, VersionId, normalize_host};
pub use project::Project;
pub use scaling::{
    Automatic, Basic, Comparison, CustomMetric, Direction, Metric, Predictive, PredictiveMode, Profile, Reduction,
    Regime, Rule, Scaling, ScalingKind, Step, When,
};
pub use section::closest;
pub use service::Service;
use text::read_text;
pub use traffic::{Audience, NoWake, PathPattern, Protocol, Rate, Traffic, WaitingPage};
pub use variables::Variables;

#[cfg(test)]
mod tests;
