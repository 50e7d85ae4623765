//! `[i-dot-][v-dot-][s-dot-]BASE` to a version, and perhaps one instance of it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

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
    /// An index into the project's services.
    pub service: usize,
    pub instance: Option<u32>,
    /// The host named an instance, or a version with its service. No dispatch rule overrides that.
    is_pinned: bool,
}

impl Target {
    fn service(service: usize) -> Self {
        Self { service, instance: None, is_pinned: false }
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
    services: Vec<Arc<Service>>,
    by_name: HashMap<Name, usize>,
    by_host: HashMap<String, usize>,
    default: Option<usize>,
    /// Longest first, so that a specific domain beats its parent.
    domains: Vec<String>,
    dispatch: Dispatch,
}

impl Router {
    pub fn new(project: &Project) -> Self {
        let services = || project.services.iter().enumerate();
        let by_name: HashMap<_, _> = services().map(|(index, service)| (service.id.service.clone(), index)).collect();
        let hosts = services().flat_map(|(index, service)| service.hosts.iter().map(move |host| (host.clone(), index)));
        let mut domains: Vec<_> = project.domains.iter().map(|domain| dotted(domain).into_owned()).collect();
        domains.sort_by_key(|domain| std::cmp::Reverse(domain.len()));
        Self {
            project: project.name.clone(),
            services: project.services.clone(),
            default: by_name.get(&Name::default_service()).copied(),
            dispatch: Dispatch::new(&project.dispatch, &by_name),
            by_name,
            by_host: hosts.collect(),
            domains,
        }
    }

    /// `host` is normalised, or empty for an HTTP/1.0 request that named none.
    pub fn resolve(&self, host: &str, client: Client) -> Option<Target> {
        let target = self.locate(host, client)?;
        (client == Client::Local || !self.services[target.service].internal).then_some(target)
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
        let service =
            self.dispatch.service_for(host, path).unwrap_or(by_host.map(|target| target.service).or(self.default))?;
        (client == Client::Local || !self.services[service].internal).then_some(Target::service(service))
    }

    /// `None` for a name that is not ours to ask an authority for.
    pub fn standing(&self, host: &str) -> Option<Standing> {
        if host.rsplit('.').next() == Some("localhost") || host.starts_with('[') || host.parse::<Ipv4Addr>().is_ok() {
            return None;
        }
        if self.dispatch.names_exactly(host) && self.domains.iter().any(|domain| strip_labels(host, domain).is_some()) {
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
        let exists =
            target.instance.is_none_or(|number| number < self.services[target.service].scaling.max_instances());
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
        let service = &self.services[index];
        let names_version = labels.next_if_eq(&service.id.version.as_str()).is_some();
        let instance = match labels.next() {
            Some(label) => Some(instance_number(label, service)?),
            None => None,
        };
        let is_pinned = instance.is_some() || (named.is_some() && names_version);
        labels.next().is_none().then_some(Target { service: index, instance, is_pinned })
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

/// The host that a service's users type.
pub fn public_host(project: &Project, service: &Service) -> String {
    let base = project.domains.first().filter(|_| !service.internal).map_or("localhost", String::as_str);
    match service.hosts.first() {
        Some(host) => host.clone(),
        None if service.id.service == Name::default_service() => base.to_owned(),
        None => format!("{}.{base}", service.id.service),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::normalize_host;
    use crate::testing::project;

    const SERVICES: &str = "
project: shop
services:
  default: {entrypoint: x, version: blue, manual_scaling: {instances: 2}}
  api: {entrypoint: x, basic_scaling: {max_instances: 3}, hosts: [API.example.net.]}
  auto: {entrypoint: x}
  secret: {entrypoint: x, internal: true}
";

    fn resolver(yaml: &str) -> impl Fn(&str, Client) -> Option<(String, Option<u32>)> + use<> {
        let project = project(yaml).unwrap();
        let router = Router::new(&project);
        move |host, client| {
            let target = router.resolve(&normalize_host(host)?, client)?;
            Some((project.services[target.service].id.service.to_string(), target.instance))
        }
    }

    #[test]
    fn every_form_works_under_every_base() {
        let resolve = resolver(&format!("{SERVICES}domains: [example.org]"));
        let forms = [
            ("", "default", None),
            ("blue.", "default", None),
            ("1.blue.", "default", Some(1)),
            ("1.", "default", Some(1)),
            ("api.", "api", None),
            ("v1.api.", "api", None),
            ("2.api.", "api", Some(2)),
            ("0.v1.api.", "api", Some(0)),
        ];
        for base in ["localhost", "shop.localhost", "shop.appspot.com", "shop.uc.r.appspot.com", "example.org"] {
            for (names, service, instance) in forms {
                let one_label = names.replace('.', "-dot-");
                let shared_label = names.replacen('.', "-dot-", names.matches('.').count().saturating_sub(1));
                for names in [names, &one_label, &shared_label] {
                    for host in [format!("{names}{base}"), format!("{names}{base}.:8080").to_uppercase()] {
                        assert_eq!(resolve(&host, Client::Local), Some((service.into(), instance)), "{host}");
                    }
                }
            }
        }
    }

    #[test]
    fn unknown_names_reach_nothing_except_under_appspot() {
        let resolve = resolver(SERVICES);
        for host in [
            "nope.localhost",
            "v2.api.localhost",
            "0.auto.localhost",
            "x.0.v1.api.localhost",
            "xlocalhost",
            ".localhost",
            "other.appspot.com",
        ] {
            assert_eq!(resolve(host, Client::Local), None, "{host}");
        }
        assert_eq!(resolve("nope-dot-shop.appspot.com", Client::Local), Some(("default".into(), None)));
    }

    #[test]
    fn remote_clients_get_only_public_names() {
        let resolve = resolver(&format!("{SERVICES}domains: [example.org]"));
        for host in ["localhost", "api.localhost", "shop.appspot.com", "secret.example.org"] {
            assert!(resolve(host, Client::Local).is_some(), "{host}");
            assert_eq!(resolve(host, Client::Remote), None, "{host}");
        }
        assert_eq!(resolve("api.example.net:443", Client::Remote), Some(("api".into(), None)));
        let listed = resolver(&format!("{SERVICES}domains: [shop.appspot.com]"));
        assert_eq!(listed("api-dot-shop.appspot.com", Client::Remote), Some(("api".into(), None)));
    }

    #[test]
    fn an_address_reaches_default_unless_domains_are_set() {
        for host in ["192.0.2.1:80", "[::1]:8080", "[2001:DB8::1]"] {
            assert_eq!(resolver(SERVICES)(host, Client::Remote), Some(("default".into(), None)));
            assert_eq!(resolver(&format!("{SERVICES}domains: [example.org]"))(host, Client::Local), None);
        }
    }

    #[test]
    fn only_our_own_names_that_route_have_standing() {
        let router = Router::new(&project(&format!("{SERVICES}domains: [example.org]")).unwrap());
        let standing = |host| router.standing(host);
        assert_eq!(["example.org", "api.example.org", "api.example.net"].map(standing), [Some(Standing::Primary); 3]);
        assert_eq!(standing("2-dot-v1-dot-api.example.org"), Some(Standing::Secondary));
        let strangers = [
            "nope.example.org",
            "3.api.example.org",
            "01.api.example.org",
            "secret.example.org",
            "api-dot-example.org",
            "api.localhost",
            "192.0.2.1",
        ];
        assert_eq!(strangers.map(standing), [None; 7]);
    }

    #[test]
    fn dispatch_rules_beat_every_host_but_a_pinned_one() {
        let rules = "
domains: [example.org]
dispatch:
- {url: '*/api/*', service: api}
- {url: 'www.example.org/', service: auto}
- {url: '*-dot-shop.appspot.com/x', service: auto}
- {url: '*/secret', service: secret}
- {url: '*/gone', service: gone}
- {url: '*/_ah/*', service: api}";
        let project = project(&format!("{SERVICES}{rules}")).unwrap();
        let router = Router::new(&project);
        let route = |host, path, client| {
            router.route(host, path, client).map(|target| project.services[target.service].id.service.as_str())
        };
        let cases = [
            ("localhost", "/api/x", Some("api")),
            ("localhost", "/api", Some("default")),
            ("auto.localhost", "/api/x", Some("api")),
            ("blue.localhost", "/api/x", Some("api")),
            ("v1-dot-auto.localhost", "/api/x", Some("auto")),
            ("1.localhost", "/api/x", Some("default")),
            ("nope.localhost", "/api/x", None),
            ("api.shop.appspot.com", "/x", Some("auto")),
            ("localhost", "/secret", Some("secret")),
            ("localhost", "/gone", None),
            ("localhost", "/_ah/health", Some("default")),
        ];
        for (host, path, service) in cases {
            assert_eq!(route(host, path, Client::Local), service, "{host}{path}");
        }
        let remote = ["/", "/api/x", "/x", "/secret"].map(|path| route("www.example.org", path, Client::Remote));
        assert_eq!(remote, [Some("auto"), Some("api"), Some("default"), None]);
        assert_eq!(route("api.shop.appspot.com", "/x", Client::Remote), None);
        assert_eq!(router.standing("www.example.org"), Some(Standing::Primary));
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_host_has_one_normal_form_and_no_local_name_is_public(
            host in r"(\[(::1|x)\]?|API|v1|[0-9]{1,12}|é|\.|-dot-|shop|localhost|appspot\.com|:){0,8}"
        ) {
            static ROUTER: std::sync::LazyLock<Router> = std::sync::LazyLock::new(|| Router::new(&project(SERVICES).unwrap()));
            if let Some(normal) = normalize_host(&host).filter(|normal| !normal.ends_with('.')) {
                assert_eq!(normalize_host(&normal), Some(normal.clone()));
                let is_address = normal.starts_with('[') || normal.parse::<Ipv4Addr>().is_ok();
                assert!(is_address || ROUTER.resolve(&normal, Client::Remote).is_none());
                assert!(ROUTER.resolve(&normal, Client::Local).is_none_or(|target| target.service < 4));
            }
        }
    }

    #[test]
    fn a_service_wins_over_a_version_and_the_project() {
        let resolve = resolver(&format!("{SERVICES}  blue: {{entrypoint: x}}\n  shop: {{entrypoint: x}}"));
        assert_eq!(resolve("blue.localhost", Client::Local), Some(("blue".into(), None)));
        assert_eq!(resolve("shop.localhost", Client::Local), Some(("shop".into(), None)));
    }
}
