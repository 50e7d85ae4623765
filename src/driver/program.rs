//! What a pool's instances run. Until it has that, a pool starts nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::status::quoted_output;
use super::{Pool, environment};
use crate::engine::{Command, Duty};
use crate::launcher::{Blueprint, Survivor};
use crate::telemetry::Kind;

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub entrypoint: String,
    /// What the runtime and the build add to the app's environment.
    pub variables: BTreeMap<String, String>,
    /// What its build made, if it had one.
    pub build_folder: Option<PathBuf>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("it has only static files")]
    OnlyStatic,
    /// With the cause and the remedy.
    #[error("{0}")]
    Broken(String),
    #[error("{cause}{}", quoted_output(output))]
    BuildFailed { cause: String, output: Vec<String> },
    #[error("it was replaced or removed during its build")]
    Closed,
}

impl Pool {
    /// Starts the instances that the service always needs, and lets waiting requests through.
    pub fn open(self: &Arc<Self>, program: Result<Program, Unavailable>) {
        let blueprint = |program: &Program| Blueprint {
            service: self.service.clone(),
            command: program.entrypoint.clone(),
            variables: environment::variables(self, program, 0),
            build_folder: program.build_folder.clone(),
        };
        let preparing = program.as_ref().ok().and_then(|program| self.launcher.clone().prepare(&|| blueprint(program)));
        let (Some(preparing), pool) = (preparing, self.clone()) else { return self.open_with(program, Vec::new()) };
        tokio::spawn(async move {
            match preparing.await {
                Ok(survivors) => pool.open_with(program, survivors),
                Err(error) => pool.open_with(Err(Unavailable::Broken(format!("{error:#}"))), Vec::new()),
            }
        });
    }

    fn open_with(self: &Arc<Self>, program: Result<Program, Unavailable>, survivors: Vec<Survivor>) {
        // The obstacle in a file has been printed with the file's other warnings.
        if let (Err(Unavailable::Broken(cause) | Unavailable::BuildFailed { cause, .. }), None) =
            (&program, &self.service.source.obstacle)
        {
            self.note(Kind::Failed, &format!("cannot run: {cause}"));
        }
        // Under the lock, so that no request sees a program and a stopped engine.
        self.update(|state, now| {
            let starts = program.is_ok() && !self.first_overrides.is_stopped;
            if self.program.set(program).is_ok() && starts {
                let is_wanted = matches!(state.engine.duty(), Duty::Traffic | Duty::Addressed);
                state.survivors = survivors
                    .into_iter()
                    .filter(|survivor| is_wanted && state.engine.adopt(now, survivor.name))
                    .collect();
                let _ = state.engine.command(now, Command::Start);
            }
            self.obstacle().iter().for_each(|cause| self.raise_obstacle(state, cause));
        });
    }

    /// `None` while it is being built.
    pub fn program(&self) -> Option<&Result<Program, Unavailable>> {
        self.program.get()
    }

    /// The build has a time limit of its own.
    pub async fn built(&self) -> Result<&Program, Unavailable> {
        self.program.wait().await.as_ref().map_err(Clone::clone)
    }
}
