//! Certificates from an ACME authority.

mod certificates;
mod client;
mod failures;
mod managed;
mod order;
mod renewer;
mod schedule;

pub(super) use certificates::AcmeCertificates;
