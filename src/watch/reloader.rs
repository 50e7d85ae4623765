//! The loop that turns edits into reloads.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::watcher::Watcher;
use crate::deploy::{self, DeployContext};
use crate::telemetry::Console;

/// A file that changes during this many reloads in a row is the app's own doing.
const MOST_REPEATS: u32 = 3;

/// Begins to watch at once. The future never ends, and prints what each edit did.
pub fn reload_on_edits(context: Arc<DeployContext>, console: Console) -> anyhow::Result<impl Future<Output = ()>> {
    let watcher = Watcher::start(context.project(), context.state_folder().to_owned())?;
    Ok(run(watcher, context, console))
}

async fn run(mut watcher: Watcher, context: Arc<DeployContext>, console: Console) {
    let mut changed = BTreeSet::new();
    // A service stays here until a reload has succeeded.
    let mut edited = HashSet::new();
    let mut repeats = Repeats::default();
    loop {
        watcher.gather(&mut changed).await;
        edited.extend(watcher.filter.edited_services(&changed));
        if let Some(summary) = summarize(&changed, &watcher.filter.project.folder) {
            console.announce(&summary);
        }
        match deploy::reload_edited(&context, &edited).await {
            Ok(lines) => {
                edited.clear();
                for line in lines {
                    console.announce(&line);
                }
            }
            Err(error) => console.announce(&error.to_string()),
        }
        if let Err(error) = watcher.follow(context.project()) {
            console.announce(&format!("{error:#}"));
        }

        changed = watcher.take_changes();
        for path in repeats.count(&changed) {
            changed.remove(&path);
            let path = path.display();
            console.announce(&format!("{path} changes with every start; list it under `persist` or `per_version`"));
        }
    }
}

/// How many reloads in a row each file has changed during.
#[derive(Default)]
struct Repeats {
    counts: HashMap<PathBuf, u32>,
}

impl Repeats {
    /// Notes the files that `changed` during one reload. Returns those that have done so too often to be edits.
    fn count(&mut self, changed: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
        self.counts.retain(|path, _| changed.contains(path));
        let mut too_often = Vec::new();
        for path in changed {
            let count = self.counts.entry(path.clone()).or_default();
            *count += 1;
            if *count >= MOST_REPEATS {
                too_often.push(path.clone());
            }
        }
        too_often
    }
}

fn summarize(changed: &BTreeSet<PathBuf>, project_folder: &Path) -> Option<String> {
    let first = changed.first()?;
    let first = first.strip_prefix(project_folder).unwrap_or(first).display();
    Some(match changed.len() - 1 {
        0 => format!("{first} changed"),
        more => format!("{first} and {more} more changed"),
    })
}
