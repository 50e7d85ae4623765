//! Which services are kept awake by those that use them, and which must stop first.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::Name;
use crate::engine::Presence;

/// Who uses whom.
#[derive(Default)]
pub(super) struct Dependencies {
    /// This includes versions that sleep, since a circle stays one while a part of it does.
    declared: UseGraph,
    running: UseGraph,
    /// The services that have a version running for its own sake.
    self_sufficient: BTreeSet<Name>,
}

/// For each service, the services that it uses.
#[derive(Default)]
struct UseGraph {
    uses: BTreeMap<Name, BTreeSet<Name>>,
}

/// For each service that is kept awake, the services that use it.
pub(super) type UsersByService = BTreeMap<Name, BTreeSet<Name>>;

impl Dependencies {
    pub fn add(&mut self, service: &Name, uses: &[Name], presence: Presence) {
        self.declared.add(service, uses);
        if presence != Presence::Absent {
            self.running.add(service, uses);
        }
        if presence == Presence::ForItself {
            self.self_sufficient.insert(service.clone());
        }
    }

    /// `claimed` are the services that commands keep awake.
    ///
    /// Services that use each other in a circle would keep each other awake for ever. So a service in a circle keeps
    /// the next one awake only if it runs for its own sake, or is itself kept awake by something other than that one.
    pub fn users<'a>(&self, claimed: impl Iterator<Item = &'a Name>) -> UsersByService {
        let mut users = UsersByService::new();
        for service in claimed {
            self.follow(service, None, &mut users);
        }
        for (user, uses) in &self.running.uses {
            for used in uses.iter().filter(|used| *used != user) {
                if self.self_sufficient.contains(user) || !self.leads_to(used, user) {
                    users.entry(used.clone()).or_default().insert(user.clone());
                    self.follow(used, Some(user), &mut users);
                }
            }
        }
        users
    }

    /// Whether `user` uses `used`, directly or through others, and is not used by it in turn.
    pub fn stops_before(&self, user: &Name, used: &Name) -> bool {
        self.leads_to(user, used) && !self.leads_to(used, user)
    }

    /// Adds all that `start` uses, directly or through others. The way never leads back through `origin`.
    fn follow(&self, start: &Name, origin: Option<&Name>, users: &mut UsersByService) {
        for user in self.running.reached_from(start, origin) {
            for used in self.running.used_by(user) {
                if used != user && Some(used) != origin {
                    users.entry(used.clone()).or_default().insert(user.clone());
                }
            }
        }
    }

    fn leads_to(&self, start: &Name, end: &Name) -> bool {
        self.declared.reached_from(start, None).contains(end)
    }
}

impl UseGraph {
    fn add(&mut self, service: &Name, uses: &[Name]) {
        self.uses.entry(service.clone()).or_default().extend(uses.iter().cloned());
    }

    /// The result includes `start`.
    fn reached_from<'a>(&'a self, start: &'a Name, avoided: Option<&Name>) -> BTreeSet<&'a Name> {
        let mut reached = BTreeSet::new();
        let mut to_visit = vec![start];
        while let Some(service) = to_visit.pop() {
            if Some(service) != avoided && reached.insert(service) {
                to_visit.extend(self.used_by(service));
            }
        }
        reached
    }

    fn used_by(&self, service: &Name) -> impl Iterator<Item = &Name> + use<'_> {
        self.uses.get(service).into_iter().flatten()
    }
}
