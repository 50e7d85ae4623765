//! What idlewake adds to a cold start, and what a thaw costs. `docs/benchmarks.md` has the method.

mod apps;
#[path = "../common/mod.rs"]
mod common;
mod crowd;
mod ways;

use anyhow::Result;
use apps::App;
use common::{is_selected, median, percentile};
use ways::{Direct, Passenger, Proxied, Systemd, Way};

fn main() -> Result<()> {
    idlewake::sys::process::set_descriptor_limit(None)?;
    for app in App::all().iter().filter(|app| is_selected(app.name)) {
        let (cold, frozen) = (Proxied::start(app, "")?, Proxied::start(app, "standby: 1")?);
        let _idle_clients = cold.hold_connections(10_000)?;
        println!("\n{}, {} rounds, 10,000 client connections open", app.name, app.rounds);
        compare(app.rounds, &[("direct spawn", &Direct(app)), ("idlewake", &cold)])?;
        compare(
            app.rounds,
            &[("idlewake, warm", &ways::Warm(&Proxied::start(app, "")?)), ("idlewake, thaw", &frozen)],
        )?;
        if app.passenger.is_some() {
            let (direct, systemd, passenger) = (Direct(app), Systemd(app), Passenger::start(app)?);
            let mut ways: Vec<(&str, &dyn Way)> =
                vec![("direct spawn", &direct), ("idlewake", &cold), ("Passenger", &passenger)];
            ways.extend(app.takes_listener.then_some(("systemd", &systemd as &dyn Way)));
            compare(9, &ways)?;
        }
    }
    if is_selected("crowd") {
        crowd::fifty_at_once()?;
    }
    Ok(())
}

/// Interleaved. The first way is what the others are set against.
fn compare(rounds: usize, ways: &[(&str, &dyn Way)]) -> Result<()> {
    let mut times = vec![Vec::new(); ways.len()];
    for index in (0..=rounds).flat_map(|round| (0..ways.len()).map(move |turn| (round + turn) % ways.len())) {
        // Lets the last process finish dying, and every way begin on a machine at rest.
        ways[index].1.prepare()?;
        std::thread::sleep(std::time::Duration::from_millis(30));
        times[index].push(ways[index].1.measure()?);
    }
    // The first round fills the page cache.
    let times: Vec<_> = times.iter().map(|own| &own[1..]).collect();
    println!(
        "{:18} {:>9} {:>9} {:>10} {:>10} {:>12} {:>12}",
        "ms", "p50", "p99", "added p50", "added p99", "outside p50", "outside p99"
    );
    for ((name, _), own) in ways.iter().zip(&times) {
        let at = |times: &[ways::Timing], percent| percentile(times.iter().map(|time| time.total), percent);
        let added = median(own.iter().zip(times[0]).map(|(own, base)| own.total - base.total));
        print!(
            "{name:18} {:9.2} {:9.2} {added:10.2} {:10.2}",
            at(own, 50.0),
            at(own, 99.0),
            at(own, 99.0) - at(times[0], 99.0)
        );
        match own.iter().map(|time| time.outside).collect::<Option<Vec<_>>>() {
            Some(outside) => println!(" {:12.2} {:12.2}", median(outside.iter().copied()), percentile(outside, 99.0)),
            None => println!(),
        }
    }
    Ok(())
}
