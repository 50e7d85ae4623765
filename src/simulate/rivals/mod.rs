//! Other systems' policies, to compare ours with. Only the simulator runs them.

mod hpa;
mod keep_alive;
mod knative;
mod name;
mod recent_peak;
mod time_mean;

pub use hpa::{Hpa, HpaMetric};
pub use keep_alive::KeepAlive;
pub use knative::Knative;
pub use name::PolicyName;
