//! Dispatch rules, ready to be matched.

use std::collections::HashMap;

use super::hosts::dotted;
use crate::config::{DispatchRule, HostPattern, Name, PathPattern};

pub(super) struct Dispatch(Vec<Rule>);

struct Rule {
    host: HostPattern,
    path: PathPattern,
    /// `None` if the project has no such service.
    service: Option<usize>,
}

impl Dispatch {
    pub fn new(rules: &[DispatchRule], services: &HashMap<Name, usize>) -> Self {
        let rule = |rule: &DispatchRule| Rule {
            host: match &rule.host {
                HostPattern::Any => HostPattern::Any,
                HostPattern::Suffix(suffix) => HostPattern::Suffix(dotted(suffix).into()),
                HostPattern::Exact(host) => HostPattern::Exact(dotted(host).into()),
            },
            path: rule.path.clone(),
            service: services.get(&rule.service).copied(),
        };
        Self(rules.iter().map(rule).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a rule is for this host in particular.
    pub fn names(&self, host: &str) -> bool {
        self.0.iter().any(|rule| rule.host != HostPattern::Any && rule.covers(host))
    }

    /// The services that the rules for exactly this host lead to.
    pub fn services_of(&self, host: &str) -> impl Iterator<Item = usize> {
        let exact = self.0.iter().filter(move |rule| matches!(&rule.host, HostPattern::Exact(exact) if exact == host));
        exact.filter_map(|rule| rule.service)
    }

    /// The first matching rule's service. The platform's own paths are not dispatched.
    pub fn service_for(&self, host: &str, path: &str) -> Option<Option<usize>> {
        if path.starts_with("/_ah/") && !path.starts_with("/_ah/queue/deferred") && !path.starts_with("/_ah/api") {
            return None;
        }
        self.0.iter().find(|rule| rule.covers(host) && rule.path.matches(path)).map(|rule| rule.service)
    }
}

impl Rule {
    fn covers(&self, host: &str) -> bool {
        match &self.host {
            HostPattern::Any => true,
            HostPattern::Suffix(suffix) => host.ends_with(suffix),
            HostPattern::Exact(exact) => host == exact,
        }
    }
}
