//! One order from an ACME authority (RFC 8555), with the answers to its challenges (and RFC 8737).

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use parking_lot::Mutex;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::sign::CertifiedKey;
use tokio::sync::OnceCell;

use crate::config::{Acme, Challenge};
use crate::files::write_whole;

const POLLING: RetryPolicy =
    RetryPolicy::new().initial_delay(Duration::from_millis(200)).timeout(Duration::from_secs(60));

pub(super) struct Authority {
    settings: Acme,
    account_path: PathBuf,
    account: OnceCell<Account>,
    /// By token.
    pub http_answers: Mutex<HashMap<String, String>>,
    /// By name.
    pub tls_answers: Mutex<HashMap<String, Arc<CertifiedKey>>>,
}

/// Takes back one order's answer, and no other's, however the order ends.
struct Posted<'a>(&'a Authority, String);

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.0.http_answers.lock().remove(&self.1);
        self.0.tls_answers.lock().remove(&self.1);
    }
}

impl Authority {
    pub fn new(settings: Acme, account_path: PathBuf) -> Self {
        Self {
            settings,
            account_path,
            account: OnceCell::new(),
            http_answers: Mutex::default(),
            tls_answers: Mutex::default(),
        }
    }

    /// Returns the key and the chain, in PEM.
    pub async fn order(&self, name: &str, challenge: Challenge) -> anyhow::Result<String> {
        let account = self
            .account
            .get_or_try_init(|| self.sign_in())
            .await
            .with_context(|| format!("cannot sign in at {}", self.settings.directory))?;
        let mut order = account.new_order(&NewOrder::new(&[Identifier::Dns(name.into())])).await?;
        let _posted = self.answer(&mut order, name, challenge).await?;
        if order.poll_ready(&POLLING).await.with_context(|| format!("{challenge} failed"))? != OrderStatus::Ready {
            let mut authorizations = order.authorizations();
            let mut authorization = authorizations.next().await.context("the order has no authorization")??;
            let problem =
                authorization.refresh().await?.challenges.iter().find_map(|challenge| challenge.error.clone());
            bail!(
                "{challenge} failed: {}",
                problem.map_or("the authority gave no reason".into(), |problem| problem.to_string())
            );
        }
        let key = order.finalize().await?;
        Ok(key + &order.poll_certificate(&POLLING).await?)
    }

    async fn answer(&self, order: &mut Order, name: &str, kind: Challenge) -> anyhow::Result<Option<Posted<'_>>> {
        let mut authorizations = order.authorizations();
        let mut authorization = authorizations.next().await.context("the order has no authorization")??;
        if authorization.status == AuthorizationStatus::Valid {
            return Ok(None);
        }
        let wanted = if kind == Challenge::Http { ChallengeType::Http01 } else { ChallengeType::TlsAlpn01 };
        let mut challenge =
            authorization.challenge(wanted).with_context(|| format!("the authority does not offer {kind}"))?;
        let posted = Posted(self, if kind == Challenge::Http { challenge.token.clone() } else { name.into() });
        match kind {
            Challenge::Http => {
                _ = self.http_answers.lock().insert(posted.1.clone(), challenge.key_authorization().as_str().into())
            }
            Challenge::TlsAlpn => {
                _ = self
                    .tls_answers
                    .lock()
                    .insert(posted.1.clone(), proof(name, challenge.key_authorization().digest().as_ref())?)
            }
        }
        challenge.set_ready().await?;
        Ok(Some(posted))
    }

    async fn sign_in(&self) -> anyhow::Result<Account> {
        let builder = self.settings.ca_file.as_ref().map_or_else(Account::builder, Account::builder_with_root)?;
        if self.account_path.exists() {
            let credentials = serde_json::from_slice(&std::fs::read(&self.account_path)?)
                .with_context(|| format!("{} is damaged", self.account_path.display()))?;
            return Ok(builder.from_credentials(credentials).await?);
        }
        let contact = self.settings.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = Vec::from_iter(contact.as_deref());
        let new = NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
        let (account, credentials) = builder.create(&new, self.settings.directory.clone(), None).await?;
        write_whole(&self.account_path, &serde_json::to_vec(&credentials)?, 0o600)?;
        Ok(account)
    }
}

fn proof(name: &str, digest: &[u8]) -> anyhow::Result<Arc<CertifiedKey>> {
    let (mut params, key) = (CertificateParams::new([name.to_owned()])?, KeyPair::generate()?);
    params.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
    let chain = vec![params.self_signed(&key)?.der().clone()];
    // Not checked against its key, as that check refuses the critical extension.
    let key = rustls::crypto::aws_lc_rs::default_provider().key_provider.load_private_key(key.into())?;
    Ok(CertifiedKey::new(chain, key).into())
}
