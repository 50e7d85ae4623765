//! How to reach Nomad, from the variables that its own command line reads.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use http::{HeaderMap, Uri};
use hyper_rustls::ConfigBuilderExt;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::outside::{self, Trust};

pub(super) struct NomadAccess {
    /// The address has no credentials in it, so it can be shown.
    pub address: Uri,
    pub headers: HeaderMap,
    /// The namespace and the region, as a query.
    pub scope: String,
    pub trust: Trust,
}

impl NomadAccess {
    pub fn from_environment() -> anyhow::Result<Self> {
        let address = variable("NOMAD_ADDR").unwrap_or("http://127.0.0.1:4646".into()).parse::<Uri>().ok();
        let address = address
            .filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
            .context("NOMAD_ADDR must be a URL such as http://10.0.0.1:4646")?;
        let (address, authorization) = outside::split_credentials(&address)?;
        let mut headers = HeaderMap::new();
        if let Some(authorization) = authorization {
            headers.insert("authorization", authorization);
        }
        if let Some(token) = variable("NOMAD_TOKEN") {
            headers.insert("x-nomad-token", token.trim().try_into().context("NOMAD_TOKEN is not a token")?);
        }
        if let Some(login) = variable("NOMAD_HTTP_AUTH") {
            headers.insert("authorization", outside::basic_authorization(login.as_bytes())?);
        }
        let scope = serde_urlencoded::to_string([
            ("namespace", variable("NOMAD_NAMESPACE")),
            ("region", variable("NOMAD_REGION")),
        ])?;
        let trust = trust(address.scheme_str() == Some("https"))?;
        Ok(Self { address, headers, scope, trust })
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn trust(is_tls: bool) -> anyhow::Result<Trust> {
    ensure!(
        variable("NOMAD_SKIP_VERIFY").is_none_or(|value| matches!(&*value.to_lowercase(), "0" | "f" | "false")),
        "NOMAD_SKIP_VERIFY is not supported; set NOMAD_CACERT, and NOMAD_TLS_SERVER_NAME if need be"
    );
    let roots = own_roots()?;
    let builder = outside::tls_builder()?;
    let builder = if is_tls && roots.is_empty() {
        builder.try_with_platform_verifier()?
    } else {
        builder.with_root_certificates(roots)
    };
    let config = match (variable("NOMAD_CLIENT_CERT"), variable("NOMAD_CLIENT_KEY")) {
        (Some(chain), Some(key)) => builder.with_client_auth_cert(
            certificates(chain.as_ref())?,
            PrivateKeyDer::from_pem_file(key).context("cannot read NOMAD_CLIENT_KEY")?,
        )?,
        (None, None) => builder.with_no_client_auth(),
        _ => bail!("set both NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY, or neither"),
    };
    Ok(Trust { config, server_name: variable("NOMAD_TLS_SERVER_NAME").map(TryInto::try_into).transpose()? })
}

/// The authorities that NOMAD_CAPATH and NOMAD_CACERT name.
fn own_roots() -> anyhow::Result<RootCertStore> {
    let mut files = Vec::new();
    if let Some(folder) = variable("NOMAD_CAPATH") {
        let entries = std::fs::read_dir(folder).context("cannot read NOMAD_CAPATH")?;
        files.extend(entries.flatten().map(|entry| entry.path()));
    }
    files.extend(variable("NOMAD_CACERT").map(PathBuf::from));
    let mut roots = RootCertStore::empty();
    for file in files {
        roots.add_parsable_certificates(certificates(&file)?);
    }
    Ok(roots)
}

fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    read.with_context(|| format!("cannot read {}", file.display()))
}
