//! Logins that belong to a connection and not to a request, as NTLM's and Negotiate's do.
//!
//! An app takes every later request on such a connection for the same user's. So the connection to the app is used for
//! no other client, and closes when its client's does.

use std::sync::{Arc, Weak};

use http::HeaderValue;
use idlewake_http1::starts_with_ignoring_case;

use crate::pool::{ClientId, Pool};

/// `Nego` covers Negotiate and Nego2.
const SCHEMES: [&[u8]; 4] = [b"ntlm", b"nego", b"kerberos", b"pku2u"];

pub(in crate::proxy) fn logs_in_the_connection(authorization: &HeaderValue) -> bool {
    let value = authorization.as_bytes().trim_ascii_start();
    SCHEMES.iter().any(|scheme| starts_with_ignoring_case(value, scheme))
}

/// The versions that one client's connection has logged in to.
#[derive(Default)]
pub(in crate::proxy) struct Logins(Vec<ConnectionLogin>);

struct ConnectionLogin {
    pool: Weak<Pool>,
    client: ClientId,
    instance: Option<u32>,
}

impl Logins {
    pub fn begin(&mut self, pool: &Arc<Pool>) {
        self.0.retain(|login| login.pool.strong_count() > 0);
        if self.find(pool).is_none() {
            self.0.push(ConnectionLogin { pool: Arc::downgrade(pool), client: ClientId::unique(), instance: None });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn client_at(&self, pool: &Arc<Pool>) -> Option<ClientId> {
        Some(self.find(pool)?.client)
    }

    /// The instance that knows the client, which its later requests must reach.
    pub fn instance_at(&self, pool: &Arc<Pool>) -> Option<u32> {
        self.find(pool)?.instance
    }

    pub fn note_instance(&mut self, pool: &Arc<Pool>, instance: u32) {
        if let Some(login) = self.0.iter_mut().find(|login| login.is_at(pool)) {
            login.instance = Some(instance);
        }
    }

    fn find(&self, pool: &Arc<Pool>) -> Option<&ConnectionLogin> {
        self.0.iter().find(|login| login.is_at(pool))
    }
}

impl ConnectionLogin {
    fn is_at(&self, pool: &Arc<Pool>) -> bool {
        self.pool.as_ptr() == Arc::as_ptr(pool)
    }
}

impl Drop for ConnectionLogin {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            pool.close_connections_of(self.client);
        }
    }
}
