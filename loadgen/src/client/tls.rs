//! TLS to the target.

use std::io;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;

use super::call::{Call, Protocol, Trust};
use super::stream::Connected;

pub(super) struct Connector {
    connector: tokio_rustls::TlsConnector,
    name: ServerName<'static>,
}

impl Connector {
    pub fn new(call: &Call) -> anyhow::Result<Self> {
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?;
        let mut roots = RootCertStore::empty();
        let builder = match &call.trust {
            Trust::Anyone => builder.dangerous().with_custom_certificate_verifier(Arc::new(AcceptAnyone)),
            Trust::System => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                builder.with_root_certificates(roots)
            }
            Trust::File(path) => {
                let certificates =
                    CertificateDer::pem_file_iter(path).with_context(|| format!("cannot read {}", path.display()))?;
                roots.add_parsable_certificates(certificates.flatten());
                ensure!(!roots.is_empty(), "{} holds no PEM certificate", path.display());
                builder.with_root_certificates(roots)
            }
        };
        let mut config = builder.with_no_client_auth();
        config.alpn_protocols = match call.protocol {
            Protocol::Negotiated | Protocol::Http2 { .. } => vec![b"h2".into(), b"http/1.1".into()],
            Protocol::Http1 => vec![b"http/1.1".into()],
        };
        let host = call.target.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        Ok(Self { connector: Arc::new(config).into(), name: ServerName::try_from(host.to_owned())? })
    }

    pub async fn handshake(&self, socket: TcpStream) -> io::Result<Connected> {
        let stream = self.connector.connect(self.name.clone(), socket).await?;
        let (_, session) = stream.get_ref();
        let is_http2 = session.alpn_protocol() == Some(b"h2");
        Ok(Connected { stream: Box::new(stream), is_http2 })
    }
}

#[derive(Debug)]
struct AcceptAnyone;

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AcceptAnyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}
