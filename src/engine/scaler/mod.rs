//! Automatic scaling: how many instances to start, and how many to keep.
//!
//! Rules set the count where there are any. Otherwise the adaptive policy does, held to whatever
//! targets the user wrote. Profiles and the forecast bound either.

mod adaptive;
mod automatic;
mod bands;
mod bottleneck;
mod calendar;
mod demand;
mod explain;
mod forecast;
mod levels;
mod policy;
mod rules;
mod targets;

pub use adaptive::LATE;
pub(super) use automatic::Scaler;
pub use demand::Demand;
pub use forecast::{ForecastPoint, HISTORY_DAYS, SLOT_SECONDS};
pub use levels::Levels;
pub use policy::{Decision, Policy};
