//! One order from an ACME authority (RFC 8555), with the answers to its challenges (and RFC 8737).

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeType, ExternalAccountKey, Identifier, NewAccount,
    NewOrder, Order, OrderStatus, RetryPolicy,
};
use parking_lot::Mutex;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::sign::CertifiedKey;
use tokio::sync::OnceCell;

use super::client::{AcmeClient, AskedToWait};
use crate::config::{Acme, Challenge};
use crate::files::write_whole;

/// The library gives up two pauses before its timeout. With pauses that grow this slowly, it polls for over 60 s.
const POLLING: RetryPolicy =
    RetryPolicy::new().initial_delay(Duration::from_millis(200)).backoff(1.1).timeout(Duration::from_secs(90));

const BINDING_REQUIRED: &str = "urn:ietf:params:acme:error:externalAccountRequired";

/// An order failed at its challenge, so the other kind of challenge might succeed.
#[derive(Debug, thiserror::Error)]
#[error("{0} failed")]
pub(super) struct ChallengeFailed(Challenge);

pub(super) struct AcmeAuthority {
    pub settings: Acme,
    account_path: PathBuf,
    account: OnceCell<Account>,
    /// The answers to open HTTP-01 challenges, by token.
    pub http_answers: Mutex<HashMap<String, String>>,
    /// The answers to open TLS-ALPN-01 challenges, by name.
    pub tls_answers: Mutex<HashMap<String, Arc<CertifiedKey>>>,
}

/// Takes back one order's answer, and no other's, however the order ends.
struct Posted<'a> {
    authority: &'a AcmeAuthority,
    /// The challenge's token, or the name.
    key: String,
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.authority.http_answers.lock().remove(&self.key);
        self.authority.tls_answers.lock().remove(&self.key);
    }
}

impl AcmeAuthority {
    pub fn new(settings: Acme, account_path: PathBuf) -> Self {
        Self {
            settings,
            account_path,
            account: OnceCell::new(),
            http_answers: Mutex::default(),
            tls_answers: Mutex::default(),
        }
    }

    pub async fn account(&self) -> anyhow::Result<&Account> {
        let account = self.account.get_or_try_init(|| self.sign_in()).await;
        account.with_context(|| format!("cannot sign in at {}", self.settings.directory))
    }

    /// Returns the key and the chain, in PEM.
    pub async fn order(
        &self,
        account: &Account,
        name: &str,
        challenge: Challenge,
        replaces: Option<CertificateIdentifier<'static>>,
    ) -> anyhow::Result<String> {
        let mut order = place(account, name, replaces).await?;
        let _posted = self.answer(&mut order, name, challenge).await?;
        if order.poll_ready(&POLLING).await.context(ChallengeFailed(challenge))? != OrderStatus::Ready {
            let cause = reason_for_failure(&mut order).await?;
            return Err(cause.context(ChallengeFailed(challenge)));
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
        let mut challenge = authorization
            .challenge(wanted)
            .context("the authority does not offer it")
            .context(ChallengeFailed(kind))?;
        let answer = challenge.key_authorization();
        let key = match kind {
            Challenge::Http => {
                self.http_answers.lock().insert(challenge.token.clone(), answer.as_str().into());
                challenge.token.clone()
            }
            Challenge::TlsAlpn => {
                let certificate = challenge_certificate(name, answer.digest().as_ref())?;
                self.tls_answers.lock().insert(name.into(), certificate);
                name.into()
            }
        };
        let posted = Posted { authority: self, key };
        challenge.set_ready().await?;
        Ok(Some(posted))
    }

    async fn sign_in(&self) -> anyhow::Result<Account> {
        let builder = Account::builder_with_http(Box::new(AcmeClient::new(&self.settings)?));
        if self.account_path.exists() {
            let credentials = serde_json::from_slice(&std::fs::read(&self.account_path)?)
                .with_context(|| format!("{} is damaged", self.account_path.display()))?;
            return Ok(builder.from_credentials(credentials).await?);
        }
        let contact = self.settings.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = Vec::from_iter(contact.as_deref());
        let new = NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
        let external = self.settings.external_account.as_ref();
        let binding = external.map(|account| ExternalAccountKey::new(account.key_id.clone(), &account.key));
        let created = builder.create(&new, self.settings.directory.clone(), binding.as_ref()).await;
        let (account, credentials) = match created {
            Err(instant_acme::Error::Api(problem)) if problem.r#type.as_deref() == Some(BINDING_REQUIRED) => {
                anyhow::bail!("{problem}; add `external_account: {{key_id: ID, key: KEY}}` under `acme`")
            }
            created => created?,
        };
        write_whole(&self.account_path, &serde_json::to_vec(&credentials)?, 0o600)?;
        Ok(account)
    }
}

async fn reason_for_failure(order: &mut Order) -> anyhow::Result<anyhow::Error> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await.context("the order has no authorization")??;
    let challenges = &authorization.refresh().await?.challenges;
    Ok(match challenges.iter().find_map(|challenge| challenge.error.clone()) {
        Some(problem) => problem.into(),
        None => anyhow!("the authority gave no reason"),
    })
}

/// Places an order, and places it again without `replaces` if that fails.
///
/// An authority may not know `replaces`, or may refuse it for a certificate that is another account's or was
/// replaced already.
async fn place(
    account: &Account,
    name: &str,
    replaces: Option<CertificateIdentifier<'static>>,
) -> anyhow::Result<Order> {
    let names = [Identifier::Dns(name.into())];
    if let Some(old) = replaces {
        match account.new_order(&NewOrder::new(&names).replaces(old)).await.map_err(anyhow::Error::from) {
            Err(error) if AskedToWait::cause_of(&error).is_none() => {}
            result => return result,
        }
    }
    Ok(account.new_order(&NewOrder::new(&names)).await?)
}

fn challenge_certificate(name: &str, digest: &[u8]) -> anyhow::Result<Arc<CertifiedKey>> {
    let key = KeyPair::generate()?;
    let mut params = CertificateParams::new([name.to_owned()])?;
    params.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
    let chain = vec![params.self_signed(&key)?.der().clone()];
    // The certificate is not checked against its key, as that check refuses the critical extension.
    let key = rustls::crypto::aws_lc_rs::default_provider().key_provider.load_private_key(key.into())?;
    Ok(CertifiedKey::new(chain, key).into())
}
