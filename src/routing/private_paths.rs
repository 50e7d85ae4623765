//! Keeps clients off the lifecycle paths, however an app might read what they send.

use super::spellings;
use crate::config::Lifecycle;

pub struct PrivatePaths {
    /// Each path is in lower case, in the form `/a/b`.
    paths: Vec<Vec<u8>>,
}

impl PrivatePaths {
    pub fn new(lifecycle: &Lifecycle) -> Self {
        let canonical = |path: &str| spellings::resolved(&super::decoded(path)).to_ascii_lowercase();
        let mut paths: Vec<_> = lifecycle.private_paths().map(canonical).collect();
        paths.sort();
        paths.dedup();
        Self { paths }
    }

    pub fn contains(&self, path: &str) -> bool {
        let path = path.as_bytes();
        if spellings::is_plain(path) {
            return self.covers(path);
        }
        spellings::readings(path).iter().any(|reading| spellings::passes_through(reading, |step| self.covers(step)))
    }

    /// Frameworks match by prefix, ignore case, and take `.json` as a format, so all of those count.
    fn covers(&self, path: &[u8]) -> bool {
        self.paths.iter().any(|private| {
            let Some((head, rest)) = path.split_at_checked(private.len()) else { return false };
            head.eq_ignore_ascii_case(private) && !rest.first().is_some_and(is_word_byte)
        })
    }
}

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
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
