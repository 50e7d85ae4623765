//! Our share of a cold start on Nomad. It needs root, for the tests' cluster.
#![allow(clippy::unwrap_used)]

mod common;
#[path = "../tests/e2e/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "a part of it is used")]
mod harness;

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use common::{median, percentile};
use harness::cluster::{Cluster, Kind};
use harness::{Client, eventually};
use serde_json::{Value, json};

const ROUNDS: usize = 30;

fn nomad(line: &str, body: &str) -> Value {
    let length = format!("Content-Length: {}", body.len());
    serde_json::from_slice(
        &Client::connect(([10, 9, 0, 10], 4646).into()).send(line, &[&length]).write(body).reply().ok().body,
    )
    .unwrap()
}

/// The floor: the very same job, submitted by hand, and asked every half millisecond.
fn by_hand(job: &Value, id: &str) {
    let mut job = job.clone();
    job["ID"] = id.into();
    job["Name"] = id.into();
    let submitted = nomad("PUT /v1/jobs", &json!({"Job": job}).to_string());
    let placed = std::iter::repeat_with(|| {
        nomad(&format!("GET /v1/job/{id}/allocations?index={}&wait=1s", submitted["Index"]), "")
    });
    let allocation = placed.filter_map(|list| list[0]["ID"].as_str().map(String::from)).next().unwrap();
    let port = &nomad(&format!("GET /v1/allocation/{allocation}"), "")["AllocatedResources"]["Shared"]["Ports"][0];
    let address: SocketAddr = format!("{}:{}", port["HostIP"].as_str().unwrap(), port["Value"]).parse().unwrap();
    while TcpStream::connect(address).is_err() {
        std::thread::sleep(Duration::from_micros(500));
    }
    Client::connect(address).get("/").ok();
}

fn main() {
    common::build_test_app().unwrap();
    let cluster = Cluster::start(Kind::Open);
    let proxy = cluster.setup("entrypoint: ./app").start();
    proxy.cli("wake default");
    let job = nomad(&format!("GET /v1/job/{}", nomad("GET /v1/jobs", "")[0]["ID"].as_str().unwrap()), "");
    let time = |start: &dyn Fn()| {
        proxy.cli("sleep default");
        eventually("no job is left", || cluster.jobs() == 0);
        std::thread::sleep(Duration::from_millis(500));
        let began = Instant::now();
        start();
        began.elapsed().as_secs_f64() * 1e3
    };
    let round = |round| {
        let ours = time(&|| {
            proxy.get("/").ok();
        });
        let id = format!("floor-{round}");
        let floor = time(&|| by_hand(&job, &id));
        nomad(&format!("DELETE /v1/job/{id}?purge=true"), "");
        [floor, ours, ours - floor]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    for (index, name) in ["Nomad by hand", "through idlewake", "added"].into_iter().enumerate() {
        let times = || rounds.iter().map(|round| round[index]);
        println!("{name:17} p50 {:6.1} ms, p90 {:6.1} ms", median(times()), percentile(times(), 90.0));
    }
}
