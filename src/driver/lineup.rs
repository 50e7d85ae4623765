//! Which pools serve the project at one moment. Pools outlive the lineups that point to them.

use std::sync::Arc;

use super::Pool;
use crate::config::{Name, Project};
use crate::routing::Router;

pub struct Lineup {
    pub project: Arc<Project>,
    pub router: Arc<Router>,
    /// By service and by version, in the router's order.
    pub pools: Vec<Vec<Arc<Pool>>>,
}

impl Lineup {
    pub fn empty(project: Arc<Project>) -> Self {
        Self { router: Router::new(&project, Vec::new()).into(), project, pools: Vec::new() }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools.iter().flatten()
    }

    /// The version with the most traffic comes first.
    pub fn versions_of(&self, service: &Name) -> &[Arc<Pool>] {
        self.router.position(service).map_or(&[], |index| &self.pools[index])
    }
}
