//! A service's gates and secrets. They belong to the service, so all of its versions share them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Handler, Login, Rate, Service};

/// The keys that a [`Protection`] is read from.
pub(super) const KEYS: &[&str] =
    &["password", "password_file", "rate_limit", "client_rate_limit", "max_body_size", "internal", "env_file"];

/// Its fields are a stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Protection {
    password: Option<String>,
    rate_limit: Option<Rate>,
    client_rate_limit: Option<Rate>,
    max_body_size: Option<u64>,
    internal: bool,
    /// The variables from `env_file`.
    secrets: BTreeMap<String, String>,
    /// These are not stored, since each version keeps the `login` of its own handlers as well.
    #[serde(skip)]
    logins: Vec<Handler>,
}

impl Protection {
    pub fn of(service: &Service) -> Self {
        Self {
            password: service.traffic.password.clone(),
            rate_limit: service.traffic.rate_limit,
            client_rate_limit: service.traffic.client_rate_limit,
            max_body_size: service.traffic.max_body_size,
            internal: service.internal,
            secrets: service.variables.secrets.clone(),
            logins: logins(&service.handlers),
        }
    }

    pub fn apply_to(&self, service: &Service) -> Service {
        let mut service = service.clone();
        service.traffic.password = self.password.clone();
        service.traffic.rate_limit = self.rate_limit;
        service.traffic.client_rate_limit = self.client_rate_limit;
        service.traffic.max_body_size = self.max_body_size;
        service.internal = self.internal;
        service.variables.set_secrets(self.secrets.clone());
        service.project_logins =
            if self.logins == logins(&service.handlers) { Vec::new() } else { self.logins.clone() };
        service
    }

    /// Takes from `fallback` whatever is not set here.
    pub fn or(&self, fallback: &Self) -> Self {
        let mut secrets = fallback.secrets.clone();
        secrets.extend(self.secrets.clone());
        Self {
            password: self.password.clone().or(fallback.password.clone()),
            rate_limit: self.rate_limit.or(fallback.rate_limit),
            client_rate_limit: self.client_rate_limit.or(fallback.client_rate_limit),
            max_body_size: self.max_body_size.or(fallback.max_body_size),
            internal: self.internal || fallback.internal,
            secrets,
            logins: self.logins.clone(),
        }
    }

    /// Drops whatever `other` sets.
    pub fn yield_to(&mut self, other: &Self) {
        self.password.take_if(|_| other.password.is_some());
        self.rate_limit.take_if(|_| other.rate_limit.is_some());
        self.client_rate_limit.take_if(|_| other.client_rate_limit.is_some());
        self.max_body_size.take_if(|_| other.max_body_size.is_some());
        if other.internal {
            self.internal = false;
        }
        self.secrets.retain(|name, _| !other.secrets.contains_key(name));
        self.logins.clear();
    }

    /// Names the keys in which the two differ, and no value.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let keys = [
            ("password", self.password != other.password),
            ("rate_limit", self.rate_limit != other.rate_limit),
            ("client_rate_limit", self.client_rate_limit != other.client_rate_limit),
            ("max_body_size", self.max_body_size != other.max_body_size),
            ("internal", self.internal != other.internal),
            ("env_file", self.secrets != other.secrets),
        ];
        keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key).collect()
    }
}

/// The handlers that decide which paths need a login, without their files. There are none if no path does.
fn logins(handlers: &[Handler]) -> Vec<Handler> {
    if handlers.iter().all(|handler| handler.login == Login::Optional) {
        return Vec::new();
    }
    let deciding = handlers.iter().filter(|handler| handler.files.as_ref().is_none_or(|files| !files.falls_through));
    deciding.map(|handler| Handler { files: None, ..handler.clone() }).collect()
}
