//! Whether an instance that listens is able to answer. Many apps open their port first, and load afterwards.

use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use crate::engine::Time;

/// Once an app's front page works, its other paths get this long to follow.
const AFTER_FRONT_PAGE: Duration = Duration::from_secs(3);

/// What an instance has shown of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    Listens,
    /// It has answered, but perhaps only as a router does in front of an app that is still loading.
    Answers,
    /// From now on its 503 is its own answer, and no sign of loading.
    Serves,
}

/// What an instance's supervisor is to ask it for.
#[derive(Clone, Copy, Debug)]
pub struct ProofWanted {
    pub proof: Proof,
    /// Whether the instance has just turned a request away.
    pub after_refusal: bool,
    /// When to put the instance in rotation regardless.
    pub until: Instant,
}

pub(super) struct Readiness {
    shown: Proof,
    /// While this is set, the instance is out of rotation and its supervisor asks it for this proof.
    pub wanted: Option<Proof>,
    pub has_refused: bool,
    /// An instance that has lived this long is taken as it is.
    pub trusted_from: Time,
}

impl Proof {
    /// What an answer to a real request shows.
    pub fn of(status: StatusCode) -> Self {
        if status == StatusCode::SERVICE_UNAVAILABLE {
            Self::Listens
        } else if status.is_redirection() {
            Self::Answers
        } else {
            Self::Serves
        }
    }
}

impl Readiness {
    /// The wait ends a little before `start_timeout`, at which the engine would take the start for failed.
    pub fn new(launched: Time, start_timeout: Duration) -> Self {
        let margin = (start_timeout / 10).min(Duration::from_secs(1));
        Self {
            shown: Proof::Listens,
            wanted: None,
            has_refused: false,
            trusted_from: launched + (start_timeout - margin),
        }
    }

    pub fn at(&self, now: Time) -> Proof {
        if now >= self.trusted_from { Proof::Serves } else { self.shown }
    }

    /// A probe has passed. If that followed a refusal, the path that was refused may just be out of order.
    pub fn note_passed_probe(&mut self, now: Time, proof: Proof) {
        self.note(proof);
        if self.has_refused {
            self.trusted_from = self.trusted_from.min(now + AFTER_FRONT_PAGE);
        }
    }

    pub fn note(&mut self, proof: Proof) {
        self.shown = self.shown.max(proof);
    }
}
