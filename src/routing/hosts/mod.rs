//! `[i-dot-][v-dot-][s-dot-]BASE` to a version, and perhaps one instance of it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::net::Ipv4Addr;

use super::Offer;
use super::dispatch::Dispatch;
use crate::config::{Name, Project, Service};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    /// From loopback, with no forwarding header.
    Local,
    Remote,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// An index into the router's offers.
    pub service: usize,
    /// An index into that offer's versions, if the host named one.
    pub version: Option<usize>,
    pub instance: Option<u32>,
    /// The host named an instance, or a version with its service. No dispatch rule overrides that.
    is_pinned: bool,
}

impl Target {
    fn service(service: usize) -> Self {
        Self { service, version: None, instance: None, is_pinned: false }
    }
}

/// How good a claim a public name has to a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Configured, or a service's own name under a domain.
    Primary,
    /// A version's or an instance's.
    Secondary,
}

/// An immutable snapshot of how a project is addressed.
pub struct Router {
    project: Name,
    offers: Vec<Offer>,
    public_versions: bool,
    by_name: HashMap<Name, usize>,
    by_host: HashMap<String, usize>,
    default: Option<usize>,
    /// Longest first, so that a specific domain beats its parent.
    domains: Vec<String>,
    dispatch: Dispatch,
}

impl Router {
    /// As the project's files alone would be served.
    pub fn of_files(project: &Project) -> Self {
        Self::new(project, project.services.iter().map(Offer::sole).collect())
    }

    pub fn new(project: &Project, offers: Vec<Offer>) -> Self {
        let indexed = || offers.iter().enumerate();
        let by_name: HashMap<_, _> = indexed().map(|(index, offer)| (offer.name().clone(), index)).collect();
        let by_host =
            indexed().flat_map(|(index, offer)| offer.hosts.iter().map(move |host| (host.clone(), index))).collect();
        let mut domains: Vec<_> = project.domains.iter().map(|domain| dotted(domain).into_owned()).collect();
        domains.sort_by_key(|domain| std::cmp::Reverse(domain.len()));
        Self {
            project: project.name.clone(),
            public_versions: project.public_versions,
            default: by_name.get(&Name::default_service()).copied(),
            dispatch: Dispatch::new(&project.dispatch, &by_name),
            by_name,
            by_host,
            offers,
            domains,
        }
    }

    /// `host` is normalised, or empty for an HTTP/1.0 request that named none.
    pub fn resolve(&self, host: &str, client: Client) -> Option<Target> {
        self.locate(host, client).filter(|target| self.is_open(target, client))
    }

    /// For a request that came in by a service's own port. Another name for loopback may be a stranger's.
    pub fn direct(&self, service: &Name, host: &str) -> Option<Target> {
        let target = Target::service(self.position(service)?);
        (matches!(host, "127.0.0.1" | "localhost" | "") && self.is_open(&target, Client::Local)).then_some(target)
    }

    pub fn offers(&self) -> &[Offer] {
        &self.offers
    }

    pub fn position(&self, service: &Name) -> Option<usize> {
        self.by_name.get(service).copied()
    }

    fn is_open(&self, target: &Target, client: Client) -> bool {
        let (offer, is_local) = (&self.offers[target.service], client == Client::Local);
        let is_reachable = match target.version {
            Some(index) => is_local || self.public_versions || offer.split.has(&offer.versions[index].id.version),
            None => !offer.split.shares.is_empty(),
        };
        is_reachable && (is_local || !offer.internal)
    }

    /// As [`Self::resolve`], and then by the dispatch rules.
    pub fn route(&self, host: &str, path: &str, client: Client) -> Option<Target> {
        let by_host = self.resolve(host, client);
        if self.dispatch.is_empty() || by_host.is_some_and(|target| target.is_pinned) {
            return by_host;
        }
        let host = &*dotted(host);
        let is_local_name = ["localhost", "appspot.com"].iter().any(|base| strip_labels(host, base).is_some());
        // A rule makes its own host known, as mapping the domain does at Google.
        if by_host.is_none() && !(self.dispatch.names(host) && (client == Client::Local || !is_local_name)) {
            return None;
        }
        let target = match self.dispatch.service_for(host, path) {
            Some(service) => Target::service(service?),
            None => by_host.or(self.default.map(Target::service))?,
        };
        self.is_open(&target, client).then_some(target)
    }

    /// `None` for a name that is not ours to ask an authority for.
    pub fn standing(&self, host: &str) -> Option<Standing> {
        if host.rsplit('.').next() == Some("localhost") || host.starts_with('[') || host.parse::<Ipv4Addr>().is_ok() {
            return None;
        }
        let is_listed = self.domains.iter().any(|domain| strip_labels(host, domain).is_some());
        let is_public = |service| self.is_open(&Target::service(service), Client::Remote);
        if (is_listed || strip_labels(host, "appspot.com").is_none()) && self.dispatch.services_of(host).any(is_public)
        {
            return Some(Standing::Primary);
        }
        let target = self.resolve(host, Client::Remote)?;
        if self.by_host.contains_key(host) {
            return Some(Standing::Primary);
        }
        // `api-dot-example.org` routes, but is somebody else's domain.
        let names = self
            .domains
            .iter()
            .find_map(|domain| strip_labels(host, domain))
            .filter(|names| self.named(&dotted(names)).is_some())?;
        let version = &self.offers[target.service].versions[target.version.unwrap_or(0)];
        let exists = target.instance.is_none_or(|number| number < version.scaling.max_instances());
        exists.then_some(if names.is_empty() || self.by_name.contains_key(names) {
            Standing::Primary
        } else {
            Standing::Secondary
        })
    }

    fn locate(&self, host: &str, client: Client) -> Option<Target> {
        if let Some(&service) = self.by_host.get(host) {
            return Some(Target::service(service));
        }
        let host = &*dotted(host);
        let listed = self.domains.iter().find_map(|domain| self.under(host, domain));
        listed.or_else(|| {
            if host.is_empty() || host.starts_with('[') || host.parse::<Ipv4Addr>().is_ok() {
                self.named("").filter(|_| self.domains.is_empty())
            } else if client == Client::Local {
                self.under_local_base(host)
            } else {
                None
            }
        })
    }

    fn under(&self, host: &str, base: &str) -> Option<Target> {
        let names = strip_labels(host, base)?;
        // Google sends unknown names to the default service; on other domains they are 404.
        self.named(names).or_else(|| self.named("").filter(|_| base.ends_with(".appspot.com")))
    }

    fn under_local_base(&self, host: &str) -> Option<Target> {
        if let Some(names) = strip_labels(host, "localhost") {
            return self.named(names).or_else(|| self.under(names, self.project.as_str()));
        }
        let rest = strip_labels(host, "appspot.com")?;
        let regional = strip_labels(rest, "r").and_then(|rest| rest.rsplit_once('.')).map(|(rest, _region)| rest);
        let names = [regional, Some(rest)].into_iter().find_map(|rest| strip_labels(rest?, self.project.as_str()))?;
        self.named(names).or_else(|| self.named(""))
    }

    /// Reads the labels before the base from the right: a service, a version, an instance, each optional.
    fn named(&self, names: &str) -> Option<Target> {
        let mut labels = names.rsplit('.').filter(|_| !names.is_empty()).peekable();
        let named = labels.next_if_map(|label| self.by_name.get(label).copied().ok_or(label));
        let index = named.or(self.default)?;
        let offer = &self.offers[index];
        let version = labels.next_if_map(|label| offer.position(label).ok_or(label));
        let instance = match labels.next() {
            Some(label) => Some(instance_number(label, &offer.versions[version.unwrap_or(0)])?),
            None => None,
        };
        let is_pinned = instance.is_some() || (named.is_some() && version.is_some());
        labels.next().is_none().then_some(Target { service: index, version, instance, is_pinned })
    }
}

fn instance_number(label: &str, service: &Service) -> Option<u32> {
    label.parse().ok().filter(|_| service.scaling.is_numbered() && (label == "0" || !label.starts_with('0')))
}

pub(super) fn dotted(host: &str) -> Cow<'_, str> {
    if host.as_bytes().contains(&b'-') && host.contains("-dot-") {
        host.replace("-dot-", ".").into()
    } else {
        host.into()
    }
}

/// What stands before `base`, if `host` ends in it at a label boundary.
fn strip_labels<'a>(host: &'a str, base: &str) -> Option<&'a str> {
    match host.strip_suffix(base)? {
        "" => Some(""),
        rest => rest.strip_suffix('.').filter(|rest| !rest.is_empty()),
    }
}

/// The host that a service's users type, or the one that reaches a version of it that has no traffic.
pub fn public_host(project: &Project, offer: &Offer, version: Option<&Name>) -> String {
    let is_public = !offer.internal && (version.is_none() || project.public_versions);
    let base = project.domains.first().filter(|_| is_public).map_or("localhost", String::as_str);
    match (version, offer.hosts.first(), offer.name()) {
        (Some(version), _, service) => format!("{version}-dot-{service}.{base}"),
        (None, Some(host), _) => host.clone(),
        (None, None, service) if service.as_str() == "default" => base.to_owned(),
        (None, None, service) => format!("{service}.{base}"),
    }
}

#[cfg(test)]
mod tests;
