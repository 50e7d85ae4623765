//! The peers' configurations. Each adds the forwarding headers, keeps its connections to the app, and calls nobody.

use std::net::SocketAddr;

use crate::scenarios::Scenario;

pub struct Setting<'a> {
    pub plain: SocketAddr,
    pub tls: SocketAddr,
    pub apps: &'a [SocketAddr],
    pub scenario: &'a Scenario,
}

pub struct Peer {
    pub name: &'static str,
    /// A shell command. The peer's configuration is in the file `NAME.conf`.
    pub command: &'static str,
    pub configure: fn(&Setting<'_>) -> String,
}

pub const PEERS: [Peer; 4] = [
    Peer { name: "nginx", command: "exec nginx -e stderr -p . -c nginx.conf", configure: nginx },
    Peer { name: "haproxy", command: "exec haproxy -db -f haproxy.conf >haproxy.log", configure: haproxy },
    Peer {
        name: "caddy",
        command: "XDG_DATA_HOME=. XDG_CONFIG_HOME=. exec caddy run --adapter caddyfile --config caddy.conf 2>/dev/null",
        configure: caddy,
    },
    Peer {
        name: "traefik",
        command: "cp traefik.conf traefik.yaml; exec traefik --configFile traefik.yaml",
        configure: traefik,
    },
];

fn nginx(Setting { plain, tls, apps, scenario }: &Setting<'_>) -> String {
    let user = if rustix::process::geteuid().is_root() { "user root root;" } else { "" };
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind}_temp;"))
        .concat();
    // The default buffers are small, and would handicap it.
    let buffers = if scenario.body_size > 50_000 {
        "proxy_buffering off; proxy_buffer_size 120k; proxy_buffers 4 120k;"
    } else {
        ""
    };
    let log = if scenario.logs { "nginx.log combined buffer=64k" } else { "off" };
    let servers: String = apps.iter().map(|app| format!("server {app};")).collect();
    let balance = if apps.len() > 1 { "least_conn;" } else { "" };
    let others: String = scenario
        .other_services()
        .map(|name| {
            format!(
                "server {{ listen {plain}; server_name {name}.localhost; location / {{ proxy_pass http://app; }} }}\n"
            )
        })
        .collect();
    format!(
        "{user} daemon off; worker_processes 1; pid nginx.pid; error_log stderr crit;
         events {{ worker_connections 16000; }}
         http {{
           access_log {log}; keepalive_requests 1000000000; client_body_buffer_size 64k; server_names_hash_max_size 8192; {temporary}
           map $http_upgrade $hop {{ default upgrade; '' ''; }}
           upstream app {{ {balance} {servers} keepalive 5000; keepalive_requests 1000000000; }}
           server {{
             listen {plain} backlog=65535; listen {tls} ssl; http2 on; server_name app.localhost;
             ssl_certificate site.pem; ssl_certificate_key site.pem;
             location /static/ {{ root .; expires 10m; sendfile on; tcp_nopush on; open_file_cache max=1000; }}
             location / {{
               proxy_pass http://app; proxy_http_version 1.1; {buffers}
               proxy_set_header Connection $hop; proxy_set_header Upgrade $http_upgrade; proxy_set_header Host $host;
               proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
               proxy_set_header X-Forwarded-Host $host;
             }}
           }}
           {others}
         }}"
    )
}

fn haproxy(Setting { plain, tls, apps, scenario }: &Setting<'_>) -> String {
    let is_large = scenario.body_size > 50_000;
    let buffers = if is_large { "tune.bufsize 131072\ntune.pipesize 1048576" } else { "" };
    let splice = if is_large { "option splice-response" } else { "" };
    let log = if scenario.logs { "log stdout format raw local0\noption httplog" } else { "" };
    let balance = if apps.len() > 1 { "balance leastconn" } else { "" };
    let limit = if apps.len() > 1 { "maxconn 1" } else { "" };
    let servers: String =
        apps.iter().enumerate().map(|(index, app)| format!("server app{index} {app} {limit}\n")).collect();
    let others: String = scenario.other_services().map(|name| format!("backend {name}.localhost\n{servers}")).collect();
    let by_host =
        if others.is_empty() { "default_backend app.localhost" } else { "use_backend %[req.hdr(host),lower]" };
    format!(
        "global
           nbthread 1
           maxconn 6000
           {buffers}
         defaults
           mode http
           timeout connect 5s
           timeout client 60s
           timeout server 60s
           http-reuse always
           {splice}
         frontend all
           bind {plain}
           bind {tls} ssl crt site.pem alpn h2,http/1.1
           option forwardfor
           {log}
           http-request set-header X-Forwarded-Proto http
           http-request set-header X-Forwarded-Host %[req.hdr(host)]
           {by_host}
         backend app.localhost
           {balance}
           {servers}{others}"
    )
}

fn caddy(Setting { plain, apps, .. }: &Setting<'_>) -> String {
    let ip = plain.ip();
    let port = plain.port();
    let app = apps[0];
    format!(
        "{{\n admin off\n auto_https off\n persist_config off\n}}
         http://app.localhost:{port} {{\n bind {ip}\n reverse_proxy {app} {{\n transport http {{\n keepalive_idle_conns_per_host 128\n}}\n}}\n}}\n"
    )
}

/// One file holds both Traefik's settings and its routes.
fn traefik(Setting { plain, apps, .. }: &Setting<'_>) -> String {
    serde_json::json!({
        "global": {"checkNewVersion": false, "sendAnonymousUsage": false},
        "entryPoints": {"web": {"address": plain}},
        "providers": {"file": {"filename": "traefik.yaml"}},
        "http": {
            "routers": {"app": {"rule": "Host(`app.localhost`)", "service": "app"}},
            "services": {"app": {"loadBalancer": {"servers": [{"url": format!("http://{}", apps[0])}]}}},
        },
    })
    .to_string()
}
