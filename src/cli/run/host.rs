//! `idlewake host`: the shared proxy that the first `run` starts.

use std::path::Path;

use anyhow::Context;

use crate::cli::serve::ListenArgs;
use crate::config::Project;
use crate::server::{self, ServiceSource};
use crate::store::{FolderInUse, StateFolder};

pub async fn host(args: ListenArgs, state: Option<&Path>) -> anyhow::Result<()> {
    // The proxy must outlast the terminal of the `run` that happened to be first.
    crate::sys::process::leave_session()?;
    let options = args.options(state)?;
    let state = match StateFolder::claim(state.context("give --state")?) {
        // Another `run` was quicker. The one that started us takes our silence as a reason to try again.
        Err(error) if error.is::<FolderInUse>() => return Ok(()),
        claimed => claimed?,
    };
    server::run(Project::empty(state.path().into()), ServiceSource::Guests, state, options).await
}
