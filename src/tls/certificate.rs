//! A chain with its key, and when it is valid.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use instant_acme::CertificateIdentifier;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use x509_parser::extensions::ParsedExtension;

#[derive(Clone, Debug)]
pub(super) struct Certificate {
    pub key: Arc<CertifiedKey>,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
}

impl Certificate {
    /// `chain` and `key` may be the same text.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> anyhow::Result<Self> {
        let chain = CertificateDer::pem_slice_iter(without_byte_order_mark(chain))
            .collect::<Result<Vec<_>, _>>()
            .context("the certificate is not valid PEM")?;
        let leaf = chain.first().context("there is no PEM certificate in it")?;
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf).context("the certificate is malformed")?;
        let validity = leaf.validity().clone();
        let key =
            PrivateKeyDer::from_pem_slice(without_byte_order_mark(key)).context("there is no unencrypted PEM key")?;
        let key = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
            .context("the key does not go with the certificate")?;
        Ok(Self {
            key: key.into(),
            not_before: validity.not_before.to_datetime().into(),
            not_after: validity.not_after.to_datetime().into(),
        })
    }

    pub fn covers(&self, name: &str) -> bool {
        let Ok(leaf) = self.key.end_entity_cert().and_then(ParsedCertificate::try_from) else { return false };
        let Ok(name) = ServerName::try_from(name) else { return false };
        rustls::client::verify_server_name(&leaf, &name).is_ok()
    }

    /// When two thirds of its life are over. This is wall-clock time, which moves on while a machine sleeps.
    pub fn renewal(&self) -> SystemTime {
        self.not_before + self.lifetime() * 2 / 3
    }

    pub fn lifetime(&self) -> Duration {
        self.not_after.duration_since(self.not_before).unwrap_or_default()
    }

    /// How its authority names it (RFC 9773, 4.1).
    pub fn identifier(&self) -> Option<CertificateIdentifier<'static>> {
        let (_, leaf) = x509_parser::parse_x509_certificate(self.key.cert.first()?).ok()?;
        let authority_key = leaf.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(authority) => authority.key_identifier.as_ref(),
            _ => None,
        })?;
        Some(CertificateIdentifier::new(authority_key.0.into(), leaf.raw_serial().into()))
    }
}

fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
