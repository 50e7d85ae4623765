//! The scaler's cost beside its rivals', in the simulator. `docs/benchmarks.md` has the method.
//!
//! `TRACES` names a folder of trace files. Without it, only synthetic traffic is run.

#[path = "../common/mod.rs"]
mod common;
mod fidelity;
mod score;
mod traffic;

use std::time::Instant;

use anyhow::Result;
use common::is_selected;
use idlewake::simulate::rivals::PolicyName;
use score::{APPS, Cell, PRICES, geometric_mean};
use traffic::Traffic;

fn main() -> Result<()> {
    if let Some(folder) = std::env::var_os("TRACES").filter(|_| is_selected("traces")) {
        report("traces", &traffic::in_folder(folder.as_ref())?, true)?;
    }
    if is_selected("synthetic") {
        for (name, traffic) in traffic::synthetic(1) {
            report(name, &traffic, false)?;
        }
    }
    if is_selected("speed") {
        speed()?;
    }
    if is_selected("fidelity") {
        fidelity::compare()?;
    }
    Ok(())
}

fn report(title: &str, traffic: &[Traffic], with_hindsight: bool) -> Result<()> {
    let mut cells = Vec::new();
    for traffic in traffic {
        for app in &APPS {
            cells.extend(score::cells(traffic, app, &score::rivals(traffic, app, with_hindsight)?)?);
        }
    }
    println!("\n{title}: our cost as a share of each rival's");
    let columns: Vec<_> =
        score::RIVALS.iter().map(PolicyName::to_string).chain(with_hindsight.then(|| "hindsight".into())).collect();
    println!("{:34}{}", "", columns.iter().map(|name| format!("{name:>12}")).collect::<String>());
    let row = |name: &str, wanted: &dyn Fn(&Cell) -> bool| {
        let share = |column: usize| {
            format!("{:12.3}", geometric_mean(cells.iter().filter(|cell| wanted(cell)).map(|cell| cell.shares[column])))
        };
        println!("{name:34}{}", (0..columns.len()).map(share).collect::<String>());
    };
    row("all", &|_| true);
    PRICES.iter().for_each(|price| row(&format!("price {price}"), &|cell| cell.price == *price));
    traffic.iter().for_each(|traffic| row(&traffic.name, &|cell| cell.traffic == traffic.name));
    for column in [Some(0), with_hindsight.then(|| columns.len() - 1)].into_iter().flatten() {
        if let Some(worst) = cells.iter().max_by(|a, b| a.shares[column].total_cmp(&b.shares[column])) {
            println!(
                "worst against {}: {:.2}, on {} with the {} app at price {}",
                columns[column], worst.shares[column], worst.traffic, worst.app, worst.price
            );
        }
    }
    let starts = || cells.iter().filter(|cell| cell.price == 100.0).map(|cell| cell.starts);
    let (ours, knatives) = starts().fold((0.0, 0.0), |sum, (ours, theirs)| (sum.0 + ours, sum.1 + theirs));
    println!(
        "starts at price 100, over Knative's: {:.2} in all, {:.2} by geometric mean",
        ours / knatives,
        geometric_mean(starts().map(|(ours, theirs)| ours / theirs))
    );
    Ok(())
}

fn speed() -> Result<()> {
    println!();
    for rate in [5.0, 50.0] {
        let traffic = traffic::steady(rate, 2_000_000.0 / rate, 1);
        for app in &APPS {
            let began = Instant::now();
            let requests = score::run(&traffic, app, 100.0, None)?.requests;
            println!(
                "{rate} requests a second, {} app: {:.2} million simulated a second",
                app.name,
                requests as f64 / began.elapsed().as_secs_f64() / 1e6
            );
        }
    }
    Ok(())
}
