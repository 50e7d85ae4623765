//! What a name's handshakes share with its renewer.

use std::time::SystemTime;

use tokio::sync::{Notify, watch};

use crate::tls::certificate::Certificate;

#[derive(Default)]
pub(super) struct ManagedName {
    pub state: watch::Sender<NameState>,
    /// A handshake found the certificate expired.
    pub expired: Notify,
    /// The project was reloaded, so a failed order is worth another try.
    pub reloaded: Notify,
}

#[derive(Default)]
pub(super) struct NameState {
    pub certificate: Option<Certificate>,
    pub progress: OrderProgress,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum OrderProgress {
    /// No order has failed since the last one that worked.
    #[default]
    Sound,
    /// No order is under way, so a handshake has nothing to wait for.
    Failed,
    /// An order has failed, and another is under way.
    Retrying,
}

impl NameState {
    pub fn valid_certificate(&self) -> Option<&Certificate> {
        self.certificate.as_ref().filter(|certificate| SystemTime::now() < certificate.not_after)
    }
}

impl ManagedName {
    pub fn set_progress(&self, progress: OrderProgress) {
        self.state.send_modify(|state| state.progress = progress);
    }
}
