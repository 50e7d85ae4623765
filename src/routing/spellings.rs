//! The ways in which an app might read one path. A guard must hold for all of them.

use percent_encoding::percent_decode;

/// An app behind a server of its own may decode twice; nothing sane decodes more than this.
const MAX_DECODINGS: usize = 3;

/// Whether it has only one reading, as nearly every path does.
pub(super) fn is_plain(path: &[u8]) -> bool {
    !path.iter().any(|byte| matches!(byte, b'%' | b'\\' | b';'))
        && !path.windows(2).any(|pair| matches!(pair, [b'/', b'/' | b'.']))
}

/// As sent, and after each decoding. Each may still need resolving.
pub(super) fn readings(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let decoded = |path: &Vec<u8>| Some(percent_decode(path).collect()).filter(|decoded| decoded != path);
    std::iter::successors(Some(path.to_vec()), decoded)
        .take(1 + MAX_DECODINGS)
        .flat_map(|path| [authority_stripped(&path).map(<[u8]>::to_vec), Some(path)])
        .flatten()
}

/// As `/a/b`, with no dot segments, parameters or final slash. The root is empty.
pub(super) fn resolved(path: &[u8]) -> Vec<u8> {
    let mut resolved = Vec::new();
    segments(path).for_each(|segment| step(&mut resolved, segment));
    resolved
}

/// Whether it has a final slash once it is resolved (RFC 3986, 5.2.4).
pub(super) fn names_folder(path: &[u8]) -> bool {
    matches!(segments(path).last(), Some(b"" | b"." | b".."))
}

/// Resolves a path segment by segment, until `found` accepts one of the steps on the way.
pub(super) fn passes_through(path: &[u8], found: impl Fn(&[u8]) -> bool) -> bool {
    let mut resolved = Vec::with_capacity(path.len() + 1);
    segments(path).any(|segment| {
        step(&mut resolved, segment);
        found(&resolved)
    })
}

fn is_slash(byte: &u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(is_slash).filter_map(|segment| segment.split(|byte| *byte == b';').next())
}

fn step(resolved: &mut Vec<u8>, segment: &[u8]) {
    match segment {
        b"" | b"." => {}
        b".." => resolved.truncate(resolved.iter().rposition(|byte| *byte == b'/').unwrap_or(0)),
        name => resolved.extend([b"/", name].into_iter().flatten()),
    }
}

/// URL parsers read `//host/path` as a host and a path.
fn authority_stripped(path: &[u8]) -> Option<&[u8]> {
    let slashes = path.iter().position(|byte| !is_slash(byte)).filter(|count| *count > 1)?;
    let rest = &path[slashes..];
    Some(&rest[rest.iter().position(is_slash)?..])
}
