use std::net::SocketAddr;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Client, Proxy};

/// A client that trusts these certificates, and offers one protocol.
pub fn trusting(pem: &str, protocol: &str) -> Arc<rustls::ClientConfig> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let mut config =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    config.into()
}

impl Proxy {
    pub fn tls_address(&self) -> SocketAddr {
        self.status().tls_listeners[0]
    }

    pub fn local_ca(&self) -> String {
        std::fs::read_to_string(self.cli("trust --path").trim()).unwrap()
    }

    pub fn connect_securely(&self) -> Client {
        Client::secure(self.tls_address(), "localhost", &trusting(&self.local_ca(), "http/1.1")).unwrap().0
    }
}
