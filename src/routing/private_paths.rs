//! Keeps clients off the lifecycle paths, however an app might read what they send.

use percent_encoding::percent_decode;

use crate::config::Lifecycle;

/// An app behind a server of its own may decode twice; nothing sane decodes more than this.
const MAX_DECODINGS: usize = 4;

pub struct PrivatePaths {
    /// Each in lower case, as `/a/b`.
    paths: Vec<Vec<u8>>,
}

impl PrivatePaths {
    pub fn new(lifecycle: &Lifecycle) -> Self {
        let canonical = |path: &str| {
            let mut last = Vec::new();
            walk(&percent_decode(path.as_bytes()).collect::<Vec<_>>(), |step| {
                last = step.to_ascii_lowercase();
                false
            });
            last
        };
        let mut paths: Vec<_> = lifecycle.private_paths().map(canonical).collect();
        paths.sort();
        paths.dedup();
        Self { paths }
    }

    pub fn contains(&self, path: &str) -> bool {
        let path = path.as_bytes();
        let odd = |pair: &[u8]| matches!(pair, [b'%' | b'\\' | b';', _] | [b'/', b'/' | b'.']);
        if !path.windows(2).any(odd) {
            return self.covers(path);
        }
        let mut path = path.to_vec();
        for _ in 0..MAX_DECODINGS {
            let readings = [Some(&path[..]), authority_stripped(&path)];
            if readings.into_iter().flatten().any(|reading| walk(reading, |step| self.covers(step))) {
                return true;
            }
            path = percent_decode(&path).collect();
        }
        false
    }

    /// Frameworks match by prefix, ignore case, and take `.json` as a format, so all of those count.
    fn covers(&self, path: &[u8]) -> bool {
        let continues_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        self.paths.iter().any(|private| {
            path.split_at_checked(private.len()).is_some_and(|(head, rest)| {
                head.eq_ignore_ascii_case(private) && !rest.first().is_some_and(continues_word)
            })
        })
    }
}

/// Resolves a path segment by segment, until `found` accepts one of the steps on the way.
fn walk(path: &[u8], mut found: impl FnMut(&[u8]) -> bool) -> bool {
    let mut resolved = Vec::with_capacity(path.len() + 1);
    path.split(|byte| matches!(byte, b'/' | b'\\')).any(|segment| {
        match segment.split(|byte| *byte == b';').next().unwrap_or_default() {
            b"" | b"." => {}
            b".." => resolved.truncate(resolved.iter().rposition(|byte| *byte == b'/').unwrap_or(0)),
            name => resolved.extend([b"/", name].into_iter().flatten()),
        }
        found(&resolved)
    })
}

/// URL parsers read `//host/path` as a host and a path.
fn authority_stripped(path: &[u8]) -> Option<&[u8]> {
    let is_slash = |byte: &u8| matches!(byte, b'/' | b'\\');
    let slashes = path.iter().position(|byte| !is_slash(byte)).filter(|count| *count > 1)?;
    let rest = &path[slashes..];
    Some(&rest[rest.iter().position(is_slash)?..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::service;

    #[test]
    fn every_spelling_is_private_and_neighbours_are_not() {
        let private = PrivatePaths::new(&service("stop_path: /Admin/quit/?now=1").lifecycle);
        for path in [
            "/_ah/start",
            "/_AH/Warmup",
            "/_ah/stop/",
            "//_ah//stop",
            "/x/../_ah/./stop",
            "/%5Fah/st%6fp",
            "/_ah%2fstop",
            "/%255fah/stop",
            "/_ah\\stop",
            "/_ah;a=b/stop;c",
            "/_ah/stop.json",
            "/_ah/stop/../../x",
            "/_ah/stop%00",
            "/x/%2e%2e/_ah/stop",
            "//host/_ah/stop",
            "/admin/quit",
        ] {
            assert!(private.contains(path), "{path}");
        }
        for path in
            ["/", "/_ah/health", "/_ah/stopwatch", "/x/_ah/stop", "/admin", "/admin/quit-smoking", "/a%20b", "*"]
        {
            assert!(!private.contains(path), "{path}");
        }
    }
}
