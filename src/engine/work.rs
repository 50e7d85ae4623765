//! Work that an instance does with no request, which keeps it from being put to sleep or scaled in.

use std::time::Duration;

use super::report::WorkFinding;
use super::time::Time;

/// An instance that uses this share of a core with no request is computing. Idle servers use a hundredth or so.
const COMPUTING_CORES: f64 = 0.1;
/// How long computing alone keeps an instance, since an app that spins would otherwise never sleep.
pub const COMPUTING_LIMIT: Duration = Duration::from_secs(3600);
/// How long a check that found no work is relied on.
const FINDING_LIFE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Computing {
        cores: f64,
        since: Time,
    },
    /// The app's `busy_path` answers 200.
    Declared,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum CheckProgress {
    #[default]
    NotAsked,
    UnderWay,
    /// A request has come since the check began, and may have started work that the check will miss.
    Outdated,
}

/// What is known of an instance's work since its last request.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WorkWatch {
    check: CheckProgress,
    work: Option<Work>,
    found_idle: Option<Time>,
    computing_since: Option<Time>,
    /// The cores in use in the last regular sample, if no request fell in it.
    sampled_cores: f64,
}

impl WorkWatch {
    pub fn work(&self) -> Option<Work> {
        self.work
    }

    pub fn is_checking(&self) -> bool {
        self.check != CheckProgress::NotAsked
    }

    /// Whether there is a sign of work, without a new check.
    pub fn may_be_working(&self) -> bool {
        self.work.is_some() || self.sampled_cores >= COMPUTING_CORES
    }

    pub fn is_known_idle(&self, now: Time) -> bool {
        self.found_idle.is_some_and(|time| now - time <= FINDING_LIFE)
    }

    pub fn has_computed_too_long(&self, now: Time) -> bool {
        self.computing_since.is_some_and(|since| now - since >= COMPUTING_LIMIT)
    }

    pub fn note_sample(&mut self, cores: f64) {
        self.sampled_cores = cores;
    }

    /// A request or a freeze makes all that was found out of date.
    pub fn forget(&mut self) {
        let check = if self.is_checking() { CheckProgress::Outdated } else { CheckProgress::NotAsked };
        *self = Self { check, ..Self::default() };
    }

    pub fn begin_check(&mut self) {
        self.check = CheckProgress::UnderWay;
    }

    pub fn end_check(&mut self, now: Time, finding: WorkFinding) {
        if std::mem::take(&mut self.check) != CheckProgress::UnderWay {
            return;
        }
        // The first check is so short that it could fall between two steps of a job.
        let cores = if self.work.is_some() { finding.cores } else { finding.cores.max(self.sampled_cores) };
        self.work = if finding.says_busy {
            Some(Work::Declared)
        } else if cores >= COMPUTING_CORES && !self.has_computed_too_long(now) {
            Some(Work::Computing { cores, since: *self.computing_since.get_or_insert(now) })
        } else {
            None
        };
        self.sampled_cores = 0.0;
        self.found_idle = if self.work.is_none() { Some(now) } else { None };
    }
}
