//! The immutable snapshot that requests are routed by.

use std::sync::Arc;

use crate::config::Project;
use crate::driver::Pool;
use crate::routing::{PrivatePaths, Router};

pub struct Site {
    pub(super) router: Router,
    /// In the order of the project's services.
    pub(super) routes: Vec<Route>,
}

pub(super) struct Route {
    pub pool: Arc<Pool>,
    pub private_paths: PrivatePaths,
}

impl Site {
    /// `pools` are in the order of the project's services.
    pub fn new(project: &Project, pools: &[Arc<Pool>]) -> Self {
        let route =
            |pool: &Arc<Pool>| Route { pool: pool.clone(), private_paths: PrivatePaths::new(&pool.service.lifecycle) };
        Self { router: Router::new(project), routes: pools.iter().map(route).collect() }
    }
}
