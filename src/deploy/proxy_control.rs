//! What a change needs of the rest of the proxy.

use std::collections::HashSet;
use std::sync::Arc;

use crate::config::{Name, Problem, Project, Service};
use crate::supervisor::VersionSetup;
use crate::version::Lineup;

/// Puts prepared settings in force. Dropping it leaves everything as it was.
pub type ApplySettings<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Dropping it closes the addresses that no lineup has put in force.
pub type AddressHold = Box<dyn Send + Sync>;

pub trait ProxyControl: Send + Sync {
    /// Chooses the service's launcher, and opens a port for each service that it `uses`. Fails if it could never run here.
    fn set_up(&self, project: &Project, service: &Arc<Service>) -> anyhow::Result<VersionSetup>;

    /// Does all that can fail in taking up a project's own settings, such as TLS and cron.
    fn prepare_settings<'a>(&'a self, project: &'a Project) -> anyhow::Result<ApplySettings<'a>>;

    /// Binds the addresses that this lineup exposes, so that publishing it cannot fail.
    fn reserve_addresses(&self, lineup: &Lineup) -> Result<AddressHold, Problem>;

    /// Routes the calls between services by this lineup, until the next. Clients see nothing of it.
    fn preview(&self, lineup: &Lineup);

    /// Routes every request by this lineup.
    fn publish(&self, lineup: &Lineup);

    /// Closes the ports that were opened for `uses`, except those of the `used` services.
    fn close_ports_except(&self, used: &HashSet<Name>);
}
