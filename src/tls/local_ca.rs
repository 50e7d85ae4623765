//! The proxy's own authority, which can vouch for `localhost` names and for nothing else.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, PublicKeyData,
};
use rustls::sign::CertifiedKey;

use super::certificate::Certificate;
use crate::files::{lock_folder, write_whole};

const DAY: Duration = Duration::from_secs(86_400);
/// Any name under `localhost` can be asked for, so the cache starts over past this many.
const CACHED_NAMES: usize = 2000;

pub struct LocalCa {
    folder: PathBuf,
    cache: Mutex<KeyCache>,
}

#[derive(Default)]
struct KeyCache {
    key: Option<KeyPair>,
    issued: HashMap<String, Certificate>,
}

impl LocalCa {
    /// Nothing is made until it is needed.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, cache: Mutex::default() }
    }

    pub fn covers(name: &str) -> bool {
        name == "localhost" || name.ends_with(".localhost")
    }

    /// The path of the authority's certificate, which clients are to trust.
    pub fn certificate_path(&self) -> anyhow::Result<PathBuf> {
        self.load_or_make(SystemTime::now())?;
        Ok(self.folder.join("ca.pem"))
    }

    pub(super) fn certificate(&self, name: &str, now: SystemTime) -> anyhow::Result<Arc<CertifiedKey>> {
        let KeyCache { key, issued } = &mut *self.cache.lock();
        if let Some(certificate) = issued.get(name)
            && (certificate.not_before..certificate.renewal()).contains(&now)
        {
            return Ok(certificate.key.clone());
        }
        let key = match key {
            Some(key) => key,
            None => key.insert(self.load_or_make(now)?),
        };
        let certificate = issue(name, key, now)?;
        if issued.len() >= CACHED_NAMES {
            issued.clear();
        }
        issued.insert(name.into(), certificate.clone());
        Ok(certificate.key)
    }

    fn load_or_make(&self, now: SystemTime) -> anyhow::Result<KeyPair> {
        load_or_make_in(&self.folder, now)
            .with_context(|| format!("cannot use the local certificate authority in {}", self.folder.display()))
    }
}

/// Returns the authority's key, and makes its two files if they are missing.
fn load_or_make_in(folder: &Path, now: SystemTime) -> anyhow::Result<KeyPair> {
    // Several proxies share the folder, and must end up with one authority.
    let _lock = lock_folder(folder)?;
    let key_path = folder.join("ca.key");
    let certificate_path = folder.join("ca.pem");
    if !key_path.exists() {
        let _ = std::fs::remove_file(&certificate_path);
        write_whole(&key_path, KeyPair::generate()?.serialize_pem().as_bytes(), 0o600)?;
    }
    let key = KeyPair::from_pem(&std::fs::read_to_string(&key_path)?)?;
    if !certificate_path.exists() {
        let certificate = authority(&key, now).self_signed(&key)?;
        write_whole(&certificate_path, certificate.pem().as_bytes(), 0o644)?;
    }
    Ok(key)
}

/// The authority's name follows from its key, so leaves chain to the stored certificate without it being read.
fn authority(key: &KeyPair, now: SystemTime) -> CertificateParams {
    let last_bytes: Vec<u8> = key.der_bytes().iter().rev().take(4).copied().collect();
    let tag = crate::digest::hex(&last_bytes);
    let mut params = base_params(&format!("idlewake local CA {tag}"), now, DAY * 3650);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let permitted_subtrees = vec![
        GeneralSubtree::DnsName("localhost".into()),
        GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix(Ipv4Addr::LOCALHOST.octets(), 32)),
        GeneralSubtree::IpAddress(CidrSubnet::from_v6_prefix(Ipv6Addr::LOCALHOST.octets(), 128)),
    ];
    params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    params
}

fn issue(name: &str, authority_key: &KeyPair, now: SystemTime) -> anyhow::Result<Certificate> {
    let names = if name == "localhost" {
        vec!["localhost".into(), "127.0.0.1".into(), "::1".into()]
    } else {
        vec![name.into()]
    };
    let mut params = base_params("idlewake", now, DAY * 30);
    params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
    // Apple's clients and Python's strict mode insist on these.
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let leaf = params.signed_by(&key, &Issuer::new(authority(authority_key, now), authority_key))?;
    Certificate::from_pem(leaf.pem().as_bytes(), key.serialize_pem().as_bytes())
}

/// A certificate is valid from two days back, for clocks that differ or step.
fn base_params(common_name: &str, now: SystemTime, life: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (now - DAY * 2).into();
    params.not_after = (now + life).into();
    params
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, UnixTime};

    use super::*;

    fn verifies(ca: &LocalCa, name: &str, now: SystemTime) -> bool {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(ca.certificate_path().unwrap()).unwrap()).unwrap();
        let verifier = WebPkiServerVerifier::builder_with_provider(
            roots.into(),
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .build()
        .unwrap();
        let time = UnixTime::since_unix_epoch(now.duration_since(SystemTime::UNIX_EPOCH).unwrap());
        verifier
            .verify_server_cert(&ca.certificate(name, now).unwrap().cert[0], &[], &name.try_into().unwrap(), &[], time)
            .is_ok()
    }

    #[test]
    fn the_first_handshake_after_a_clock_jump_is_valid() {
        let folder = tempfile::tempdir().unwrap();
        let ca = LocalCa::new(folder.path().into());
        let now = SystemTime::now();
        for time in [now, now + DAY, now + DAY * 400, now + DAY * 400 - DAY / 24, now - DAY / 24] {
            assert!(verifies(&ca, "0.v1.api.shop.localhost", time));
        }
    }

    #[test]
    fn its_key_is_private_lasts_and_cannot_vouch_for_other_names() {
        let folder = tempfile::tempdir().unwrap();
        LocalCa::new(folder.path().into()).certificate_path().unwrap();
        let again = LocalCa::new(folder.path().into());
        assert!(verifies(&again, "localhost", SystemTime::now()));
        assert!(!verifies(&again, "example.org", SystemTime::now()));
        assert_eq!(folder.path().join("ca.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
