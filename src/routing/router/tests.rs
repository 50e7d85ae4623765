use std::sync::LazyLock;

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

/// Returns a function from a host to the service and the instance that it names.
fn resolver(yaml: &str) -> impl Fn(&str, ClientKind) -> Option<(String, Option<u32>)> + use<> {
    let project = project(yaml).unwrap();
    let router = Router::of_files(&project);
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
                    assert_eq!(resolve(&host, ClientKind::Local), Some((service.into(), instance)), "{host}");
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
        assert_eq!(resolve(host, ClientKind::Local), None, "{host}");
    }
    assert_eq!(resolve("nope-dot-shop.appspot.com", ClientKind::Local), Some(("default".into(), None)));
}

#[test]
fn remote_clients_get_only_public_names() {
    let resolve = resolver(&format!("{SERVICES}domains: [example.org]"));
    for host in ["localhost", "api.localhost", "shop.appspot.com", "secret.example.org"] {
        assert!(resolve(host, ClientKind::Local).is_some(), "{host}");
        assert_eq!(resolve(host, ClientKind::Remote), None, "{host}");
    }
    assert_eq!(resolve("api.example.net:443", ClientKind::Remote), Some(("api".into(), None)));
    let listed = resolver(&format!("{SERVICES}domains: [shop.appspot.com]"));
    assert_eq!(listed("api-dot-shop.appspot.com", ClientKind::Remote), Some(("api".into(), None)));
}

#[test]
fn an_address_reaches_default_unless_domains_are_set() {
    for host in ["192.0.2.1:80", "[::1]:8080", "[2001:DB8::1]"] {
        assert_eq!(resolver(SERVICES)(host, ClientKind::Remote), Some(("default".into(), None)));
        assert_eq!(resolver(&format!("{SERVICES}domains: [example.org]"))(host, ClientKind::Local), None);
    }
}

#[test]
fn only_our_own_names_that_route_have_a_claim() {
    let router = Router::of_files(&project(&format!("{SERVICES}domains: [example.org]")).unwrap());
    let claim = |host| router.certificate_claim(host);
    assert_eq!(["example.org", "api.example.org", "api.example.net"].map(claim), [Some(CertificateClaim::Primary); 3]);
    assert_eq!(claim("2-dot-v1-dot-api.example.org"), Some(CertificateClaim::Secondary));
    let strangers = [
        "nope.example.org",
        "3.api.example.org",
        "01.api.example.org",
        "secret.example.org",
        "api-dot-example.org",
        "api.localhost",
        "192.0.2.1",
    ];
    assert_eq!(strangers.map(claim), [None; 7]);
}

#[test]
fn a_dispatch_rule_gives_a_claim_to_the_public_host_that_it_names_in_full() {
    let rules = "dispatch:
- {url: 'shop.other.net/*', service: api}
- {url: '*.wild.net/*', service: api}
- {url: 'inside.other.net/*', service: secret}
- {url: 'shop.appspot.com/*', service: api}";
    let router = Router::of_files(&project(&format!("{SERVICES}{rules}")).unwrap());
    assert_eq!(router.certificate_claim("shop.other.net"), Some(CertificateClaim::Primary));
    assert_eq!(
        ["a.wild.net", "inside.other.net", "shop.appspot.com"].map(|host| router.certificate_claim(host)),
        [None; 3]
    );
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
    let router = Router::of_files(&project);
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
        assert_eq!(route(host, path, ClientKind::Local), service, "{host}{path}");
    }
    let remote = ["/", "/api/x", "/x", "/secret"].map(|path| route("www.example.org", path, ClientKind::Remote));
    assert_eq!(remote, [Some("auto"), Some("api"), Some("default"), None]);
    assert_eq!(route("api.shop.appspot.com", "/x", ClientKind::Remote), None);
    assert_eq!(router.certificate_claim("www.example.org"), Some(CertificateClaim::Primary));
}

proptest::proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_host_has_one_normal_form_and_no_local_name_is_public(
        host in r"(\[(::1|x)\]?|API|v1|[0-9]{1,12}|é|\.|-dot-|shop|localhost|appspot\.com|:){0,8}"
    ) {
        static ROUTER: LazyLock<Router> = LazyLock::new(|| Router::of_files(&project(SERVICES).unwrap()));
        if let Some(normal) = normalize_host(&host).filter(|normal| !normal.ends_with('.')) {
            assert_eq!(normalize_host(&normal), Some(normal.clone()));
            assert!(is_ip_address(&normal) || ROUTER.resolve(&normal, ClientKind::Remote).is_none());
            assert!(ROUTER.resolve(&normal, ClientKind::Local).is_none_or(|target| target.service < 4));
        }
    }
}

#[test]
fn a_service_wins_over_a_version_and_the_project() {
    let resolve = resolver(&format!("{SERVICES}  blue: {{entrypoint: x}}\n  shop: {{entrypoint: x}}"));
    assert_eq!(resolve("blue.localhost", ClientKind::Local), Some(("blue".into(), None)));
    assert_eq!(resolve("shop.localhost", ClientKind::Local), Some(("shop".into(), None)));
}
