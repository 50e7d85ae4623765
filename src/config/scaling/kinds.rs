//! The three kinds of scaling.

use std::sync::Arc;
use std::time::Duration;

use super::automatic::Automatic;
use super::count::MOST_INSTANCES;

#[derive(Clone, Debug, PartialEq)]
pub enum Scaling {
    Automatic(Arc<Automatic>),
    Basic(Basic),
    Manual { instances: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ScalingKind {
    Automatic,
    Basic,
    Manual,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Basic {
    pub max_instances: u32,
    pub idle_timeout: Duration,
}

impl Scaling {
    /// The most instances that one version can have.
    pub const MOST_INSTANCES: u32 = MOST_INSTANCES;

    pub fn kind(&self) -> ScalingKind {
        match self {
            Self::Automatic(_) => ScalingKind::Automatic,
            Self::Basic(_) => ScalingKind::Basic,
            Self::Manual { .. } => ScalingKind::Manual,
        }
    }

    /// The most instances that any profile allows.
    pub fn max_instances(&self) -> u32 {
        match self {
            Self::Automatic(automatic) => automatic.regimes().map(|regime| regime.max_instances).max().unwrap_or(0),
            Self::Basic(basic) => basic.max_instances,
            Self::Manual { instances } => *instances,
        }
    }

    /// Whether instances have numbers that clients can address.
    pub fn is_numbered(&self) -> bool {
        !matches!(self, Self::Automatic(_))
    }
}
