//! The kinds of traffic that are compared.

use anyhow::{Context, Result, ensure};

use crate::common::{IDLEWAKE, on_cores, output};
use crate::helper;
use crate::proxies::{LOAD_CORE, Proxy};

pub struct Scenario {
    pub name: &'static str,
    pub body_size: usize,
    pub rounds: usize,
    client: Client,
    /// A file, and no app.
    pub is_static: bool,
    tls: bool,
    connections: usize,
    headers: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq)]
enum Client {
    Wrk,
    /// With 16 streams on each connection.
    H2load,
    WebSocket,
}

const BROWSER_HEADERS: &[&str] = &[
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Language: en-GB,en;q=0.9",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Connection: keep-alive",
    "Referer: https://example.org/some/earlier/page",
    "Sec-Fetch-Dest: document",
    "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-Site: same-origin",
    "Cookie: session=0123456789abcdef0123456789abcdef0123456789abcdef; theme=dark; consent=1",
];

pub const SMALL: Scenario = Scenario {
    name: "small",
    body_size: 13,
    rounds: 9,
    client: Client::Wrk,
    is_static: false,
    tls: false,
    connections: 64,
    headers: &[],
};

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario { rounds: 21, ..SMALL },
        Scenario { name: "browser", body_size: 4000, headers: BROWSER_HEADERS, ..SMALL },
        Scenario { name: "100KB", body_size: 100_000, ..SMALL },
        Scenario { name: "10MB", body_size: 10_000_000, connections: 4, ..SMALL },
        Scenario { name: "https", tls: true, ..SMALL },
        Scenario { name: "http2", tls: true, client: Client::H2load, connections: 4, ..SMALL },
        Scenario { name: "new", headers: &["Connection: close"], ..SMALL },
        Scenario { name: "new-tls", tls: true, headers: &["Connection: close"], ..SMALL },
        Scenario { name: "websocket", client: Client::WebSocket, ..SMALL },
        Scenario { name: "static-4KB", is_static: true, body_size: 4000, ..SMALL },
        Scenario { name: "static-1MB", is_static: true, body_size: 1_000_000, connections: 8, ..SMALL },
    ]
}

impl Scenario {
    pub fn entrypoint(&self) -> Result<String> {
        Ok(match self.client {
            Client::WebSocket => helper::app_command()?,
            _ => format!("{IDLEWAKE} sample-app --body-size {}", self.body_size),
        })
    }

    /// Returns how many requests were answered.
    pub fn load(&self, proxy: &Proxy, seconds: u32) -> Result<f64> {
        let path = if self.is_static { "static/file.css" } else { "" };
        let url = if self.tls {
            format!("https://{}/{path}", proxy.tls_address)
        } else {
            format!("http://{}/{path}", proxy.address)
        };
        let connections = format!("-c{}", self.connections);
        // Each tool's report has the count just before these words.
        let (report, marker) = match self.client {
            Client::Wrk => {
                let mut wrk = on_cores(LOAD_CORE, "wrk");
                wrk.args(["-t1", &connections, &format!("-d{seconds}s"), "-H", "Host: app.localhost"]);
                (output(wrk.args(self.headers.iter().flat_map(|header| ["-H", header])).arg(url))?, " requests in ")
            }
            Client::H2load => {
                let flags = [&connections, "-m16", &format!("-D{seconds}"), "-H", ":authority: app.localhost", &url];
                (output(on_cores(LOAD_CORE, "h2load").args(flags))?, " 2xx, 0 3xx, 0 4xx, 0 5xx")
            }
            Client::WebSocket => (helper::echo_for(proxy.address, self.connections, seconds)?, " echoes"),
        };
        ensure!(
            !report.contains("Non-2xx") && !report.contains("Socket errors"),
            "requests to {} failed:\n{report}",
            proxy.name
        );
        let count = report.split_once(marker).and_then(|(before, _)| before.split_whitespace().last());
        Ok(count.with_context(|| format!("no count in:\n{report}"))?.parse()?)
    }
}
