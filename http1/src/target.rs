//! A request's target, which browsers and scripts do not always escape.

use std::ops::Range;

use bytes::Bytes;
use http::Uri;
use http::request::Parts;

/// The path and query as the client wrote them. A head has this extension only if its `uri` had to be escaped.
#[derive(Clone)]
pub struct RawTarget(pub String);

/// Returns `None` if the target is malformed.
pub(crate) fn read(received: &Bytes, target: Range<usize>, head: &mut Parts) -> Option<()> {
    if let Ok(uri) = Uri::from_maybe_shared(received.slice(target.clone())) {
        head.uri = uri;
        return Some(());
    }
    // The app must not see a fragment that the routing did not.
    let raw = str::from_utf8(&received[target]).ok()?.split('#').next()?;
    if !raw.starts_with('/') {
        return None;
    }
    head.uri = raw.replace('"', "%22").replace('<', "%3C").replace('>', "%3E").replace('`', "%60").parse().ok()?;
    head.extensions.insert(RawTarget(raw.into()));
    Some(())
}
