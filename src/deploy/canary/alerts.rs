//! The alerts about moves that were turned back. They follow the services' records, so a new proxy raises them again.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::{Name, VersionId};
use crate::deploy::record::TurnBack;
use crate::telemetry::{Alerts, Condition, Raised};

#[derive(Default)]
pub struct TurnBackAlerts {
    by_service: HashMap<Name, Vec<Raised>>,
}

impl TurnBackAlerts {
    pub fn follow(&mut self, alerts: &Arc<Alerts>, service: &Name, turn_back: Option<&TurnBack>) {
        let Some(turn_back) = turn_back else {
            self.by_service.remove(service);
            return;
        };
        let mut raised = Vec::new();
        for version in &turn_back.versions {
            let id = VersionId { service: service.clone(), version: version.clone() };
            raised.push(alerts.raise_for(Condition::TurnedBack, &id, &turn_back.message));
        }
        // The old guards are dropped after the new ones exist, so an alert that goes on is not told again.
        self.by_service.insert(service.clone(), raised);
    }
}
