//! Which versions serve the project at one moment. Versions outlive the lineups that point to them.

use std::sync::Arc;

use jiff::Timestamp;

use super::running::Version;
use crate::config::{ListenAddress, Name, Project, VersionId};
use crate::routing::Router;

pub struct Lineup {
    pub project: Arc<Project>,
    pub router: Arc<Router>,
    /// These are by service and then by version, in the router's order.
    pub versions: Vec<Vec<Arc<Version>>>,
}

impl Lineup {
    pub fn empty(project: Arc<Project>) -> Self {
        Self { router: Router::new(&project, Vec::new()).into(), project, versions: Vec::new() }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Version>> {
        self.versions.iter().flatten()
    }

    /// The version with the most traffic comes first.
    pub fn versions_of(&self, service: &Name) -> &[Arc<Version>] {
        self.router.position(service).map_or(&[], |index| &self.versions[index])
    }

    pub fn exposed_by(&self, service: &Name) -> &[ListenAddress] {
        self.router.position(service).map_or(&[], |index| &self.router.offers()[index].exposed)
    }

    /// The version's share of its service's requests, from 0 to 1.
    pub fn traffic_of(&self, id: &VersionId) -> f64 {
        let Some(index) = self.router.position(&id.service) else { return 0.0 };
        self.router.offers()[index].split.shares_at(Timestamp::now()).of(&id.version)
    }
}
