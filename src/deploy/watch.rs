//! `serve --watch`: a reload whenever a file changes, and new instances when it is source.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;

use super::Fleet;
use super::handover::Standard;
use crate::config::{Ignored, Name, Project, Service};
use crate::data::{is_database, is_tool_folder};
use crate::files::{Folder, Step, open_parent, walk};
use crate::sys::inotify::{FolderEvent, WatchedFolders};

/// An editor's save, or a checkout, is several events.
const QUIET: Duration = Duration::from_millis(60);
const LONGEST_GATHERING: Duration = Duration::from_secs(2);
/// A file that changes during this many replacements running is the app's own doing.
const MOST_ECHOES: u32 = 3;
const SETTING_FILES: [&str; 4] = ["idlewake", "app", "dispatch", "cron"];
/// Each is a build's output only beside one of its tool's files.
const BUILD_FOLDERS: [(&str, &[&str]); 3] = [
    ("target", &["Cargo.toml", "pom.xml", "build.sbt", "project.clj", "deps.edn"]),
    ("build", &["build.gradle", "build.gradle.kts"]),
    ("vendor", &["composer.json"]),
];

struct Watcher {
    folders: WatchedFolders,
    project: Arc<Project>,
    state_folder: PathBuf,
    ignored: Ignored,
}

impl Fleet {
    /// The future never ends, and gives `tell` what each change did.
    pub fn watch(self: Arc<Self>, tell: impl Fn(&str)) -> anyhow::Result<impl Future<Output = ()>> {
        let mut watcher = Watcher {
            folders: WatchedFolders::new()?,
            project: self.project(),
            state_folder: self.places.state.clone(),
            ignored: Ignored::default(),
        };
        watcher.follow(self.project())?;
        Ok(async move {
            let (mut changed, mut echoes) = (BTreeSet::new(), HashMap::<PathBuf, u32>::new());
            let mut edited = HashSet::new();
            loop {
                watcher.gather(&mut changed).await;
                edited.extend(watcher.edited_services(&changed));
                if let Some(first) = changed.first() {
                    let more =
                        if changed.len() > 1 { format!(" and {} more", changed.len() - 1) } else { String::new() };
                    tell(&format!(
                        "{}{more} changed",
                        first.strip_prefix(&watcher.project.folder).unwrap_or(first).display()
                    ));
                }
                match self.renew(&mut edited, Standard::Answering).await {
                    Ok(report) => report.iter().for_each(|line| tell(line)),
                    Err(error) => tell(&format!("{error:#}")),
                }
                if let Err(error) = watcher.follow(self.project()) {
                    tell(&format!("{error:#}"));
                }
                changed.clear();
                watcher.read(&mut changed);
                echoes =
                    changed.iter().map(|path| (path.clone(), echoes.get(path).map_or(1, |count| count + 1))).collect();
                for path in changed.extract_if(.., |path| echoes[path] >= MOST_ECHOES) {
                    tell(&format!(
                        "{} changes with every start; list it under `persist` or `per_version`",
                        path.display()
                    ));
                }
            }
        })
    }
}

/// A new folder is watched before its tool has marked it, so the names that builds use count too.
fn is_tool_output(path: &Path) -> bool {
    let is_built = |(folder, manifests): &(&str, &[&str])| {
        path.ends_with(folder) && manifests.iter().any(|manifest| path.with_file_name(manifest).is_file())
    };
    BUILD_FOLDERS.iter().any(is_built)
        || ["node_modules", "__pycache__", "venv", "tmp/cache"].iter().any(|name| path.ends_with(name))
        || open_parent(path).is_ok_and(|(parent, name)| is_tool_folder(&parent, name))
}

impl Watcher {
    fn follow(&mut self, project: Arc<Project>) -> anyhow::Result<()> {
        self.project = project.clone();
        let roots: BTreeSet<_> =
            project.services.iter().map(|service| &service.folder).chain([&project.folder]).collect();
        self.ignored = Ignored::read(roots.iter().copied(), &[".gitignore", ".gcloudignore"])?;
        let outermost =
            roots.iter().filter(|root| !root.ancestors().skip(1).any(|above| roots.contains(&above.to_owned())));
        outermost.into_iter().try_for_each(|root| self.add_tree(root))?;
        let setting_files = project.services.iter().flat_map(|service| &service.setting_files);
        setting_files
            .filter_map(|file| file.parent())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .try_for_each(|folder| self.add(folder))
    }

    fn add_tree(&mut self, root: &Path) -> anyhow::Result<()> {
        let mut folders = vec![root.to_owned()];
        let visit = |entry: &crate::files::Entry<'_>| {
            let path = root.join(entry.path);
            if !entry.metadata.is_dir() || !self.is_source(&path, true) {
                return std::io::Result::Ok(Step::Skip);
            }
            let can_enter = entry.path.iter().count() < crate::files::DEEPEST && entry.can_be_listed();
            folders.push(path);
            Ok(if can_enter { Step::Enter } else { Step::Skip })
        };
        let walked = Folder::open(root).and_then(|root| walk(&root, visit));
        walked.with_context(|| format!("cannot watch {}", root.display()))?;
        folders.iter().try_for_each(|folder| self.add(folder))
    }

    /// Folders, since editors replace a file and a watch would stay on the old one.
    fn add(&mut self, folder: &Path) -> anyhow::Result<()> {
        self.folders
            .add(folder)
            .context("too many folders to watch; list some in .gcloudignore, or raise fs.inotify.max_user_watches")
    }

    /// Returns when something has changed, and things have gone quiet.
    async fn gather(&mut self, changed: &mut BTreeSet<PathBuf>) {
        while changed.is_empty() {
            self.next(changed).await;
        }
        let settle = async { while tokio::time::timeout(QUIET, self.next(changed)).await.is_ok() {} };
        let _ = tokio::time::timeout(LONGEST_GATHERING, settle).await;
    }

    /// Returns when a file that matters has changed.
    async fn next(&mut self, changed: &mut BTreeSet<PathBuf>) {
        while !self.read(changed) {
            self.folders.wait().await;
        }
    }

    fn read(&mut self, changed: &mut BTreeSet<PathBuf>) -> bool {
        let mut events = Vec::new();
        for event in self.folders.take_events() {
            match event {
                FolderEvent::Changed { path, is_folder } => events.push((path, is_folder)),
                FolderEvent::Overflowed => {
                    events.extend(self.project.services.iter().map(|service| (service.folder.clone(), true)))
                }
            }
        }
        events.retain(|(path, is_folder)| self.is_setting(path) || self.is_source(path, *is_folder));
        changed.extend(events.iter().map(|(path, _)| path.clone()));
        !events.is_empty()
    }

    fn is_setting(&self, path: &Path) -> bool {
        SETTING_FILES.iter().any(|stem| crate::config::is_named(path, stem))
            || self.project.file.as_deref() == Some(path)
            || self.project.services.iter().any(|service| service.setting_files.iter().any(|file| file == path))
    }

    fn is_source(&self, path: &Path, is_folder: bool) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // Vim tries a folder with a file named 4913.
        let is_litter = (name.starts_with(['.', '#']) && !name.starts_with(".env"))
            || name == "4913"
            || ["~", ".swp", ".tmp", ".log", ".pid", ".pyc"].iter().any(|ending| name.ends_with(ending))
            || name.contains(".log.");
        let is_data =
            |service: &Arc<Service>| path.strip_prefix(&service.folder).is_ok_and(|file| service.data.covers(file));
        !(is_litter
            || path.starts_with(&self.state_folder)
            || is_tool_output(path)
            || is_database(path)
            || self.ignored.has(path, is_folder)
            || self.project.services.iter().any(is_data))
    }

    /// A file belongs to the services in the nearest folder that has any.
    fn edited_services(&self, changed: &BTreeSet<PathBuf>) -> HashSet<Name> {
        let mut by_folder = HashMap::<_, Vec<_>>::new();
        self.project
            .services
            .iter()
            .for_each(|service| by_folder.entry(&*service.folder).or_default().push(&service.id.service));
        let owners = |path: &PathBuf| path.ancestors().find_map(|folder| by_folder.get(folder));
        changed
            .iter()
            .filter(|path| !self.is_setting(path))
            .filter_map(owners)
            .flatten()
            .map(|name| (*name).clone())
            .collect()
    }
}
