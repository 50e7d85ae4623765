//! A run of load, from its plan to its summary.

mod measure;
mod pacing;
mod plan;
mod recorder;
mod series;
mod summary;

pub use measure::run;
pub use plan::{Pace, Plan};
pub use series::Window;
pub use summary::{Observation, Summary};
