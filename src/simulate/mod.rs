//! Carries out the engine's actions on a virtual clock, against a model of an app.

mod app;
pub mod report;
pub mod rivals;
mod run;

pub use app::App;
pub use run::{Scenario, SlotOutcome};

use crate::config::{Problem, Service};

/// The service that policies are compared on: up to 200 instances, the last left to the policy, and nothing shed.
pub fn unlimited_service(slots: u32, price: f64) -> Result<Service, Problem> {
    Service::from_text(&format!(
        "entrypoint: simulated
max_pending_requests: 1000000
pending_timeout: 3650d
start_timeout: 3650d
automatic_scaling: {{max_instances: 200, max_concurrent_requests: {slots}, late_request_price: {price}, idle_timeout: automatic}}"
    ))
}
