//! A version's part in its service.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionRole {
    /// The version has a share of the service's requests.
    Traffic,
    /// The version runs only for requests that name it. No minimum, rule or standby applies.
    Addressed,
    /// The version may not run beside the one that has the traffic.
    Barred,
    /// The version's requests wait while a successor is tried in its place.
    Paused,
    /// The version will never run again.
    Closed,
}

impl VersionRole {
    /// Whether a request is this version's to answer or refuse. If not, the request is routed again.
    pub(super) fn takes_request(self, names_version: bool) -> bool {
        match self {
            Self::Traffic | Self::Paused => true,
            Self::Addressed | Self::Barred => names_version,
            Self::Closed => false,
        }
    }

    pub(super) fn has_reserve(self) -> bool {
        self == Self::Traffic
    }
}
