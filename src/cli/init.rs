//! `idlewake init`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::recognise::recognise;
use crate::config::{self, Data, Name, Project, quoted};
use crate::data::is_database;

#[derive(clap::Args)]
pub struct InitArgs {
    /// The app's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
}

const HEADER: &str = "\
# `idlewake check` checks this file, and `idlewake schema` lists every key.
# domains: [example.org]        # without it, only localhost names and addresses reach the services
";
const FOOTER: &str = "    # idle_timeout: 15m         # how long the last instance stays without a request
    # standby: 1                # keep one started and frozen, to wake in a millisecond
    # env_file: .env
";
const PERSIST_HINT: &str =
    "    # persist: [uploads/]       # what the app writes beside its code, for all versions to share\n";

pub fn run(args: &InitArgs) -> anyhow::Result<()> {
    let folder = args.folder.canonicalize().with_context(|| format!("cannot open {}", args.folder.display()))?;
    if let Some(file) = config::find(&folder, "idlewake")? {
        anyhow::bail!("{} is there already; edit it, or remove it first", file.display());
    }
    let mut text = format!("project: {}\n{HEADER}services:\n", Name::of_folder(&folder));
    let mut found = Vec::new();

    let has_own_file = config::find(&folder, "app")?.is_some();
    let has_service_files = has_own_file
        || config::subfolders(&folder).any(|subfolder| matches!(config::find(&subfolder, "app"), Ok(Some(_))));
    let services = if has_service_files { Project::load(&folder)?.services } else { Vec::new() };
    for service in &services {
        let name = &service.id.service;
        let file = service.place.file.strip_prefix(&folder).unwrap_or(&service.place.file).display().to_string();
        text += &format!("  {name}:\n    file: {}  # keys beside this are laid over it\n", quoted(&file));
        text += &persist_line(&service.folder, &service.data);
        found.push(format!("the service `{name}`"));
    }

    let has_default = services.iter().any(|service| service.id.service == Name::default_service());
    if !has_own_file
        && !has_default
        && let Some(app) = recognise(&folder)
    {
        text += &format!("  default:  # {}\n", app.description);
        for line in app.keys.lines() {
            text += &format!("    {line}\n");
        }
        text += &persist_line(&folder, &Data::default());
        found.push(app.description.into());
    }
    ensure!(
        !found.is_empty(),
        "there is no app here that we know how to start; write an app.yaml with `entrypoint: COMMAND`, or try `idlewake run -- COMMAND`"
    );
    // The footer's keys are about instances, and static files have none.
    if !text.contains("static_files:") {
        text += FOOTER;
    }
    let file = args.folder.join("idlewake.yaml");
    std::fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(writeln!(io::stdout(), "wrote {}, for {}\nNext: idlewake serve", file.display(), found.join(", "))?)
}

fn persist_line(folder: &Path, declared: &Data) -> String {
    let mut paths = undeclared_databases(folder, declared);
    // Django makes its database only when it is first used.
    if paths.is_empty() && folder.join("manage.py").is_file() && !declared.covers(Path::new("db.sqlite3")) {
        paths.push("db.sqlite3".into());
    }
    if paths.is_empty() {
        return PERSIST_HINT.into();
    }
    // This list takes the place of the service file's, so it must have those paths too.
    paths.extend(declared.persist.iter().map(ToString::to_string));
    let list: Vec<_> = paths.iter().map(|path| quoted(path)).collect();
    format!("    persist: [{}]  # shared by all versions, and kept through every deploy\n", list.join(", "))
}

/// The names of the folder's databases, without their side files such as journals.
fn undeclared_databases(folder: &Path, declared: &Data) -> Vec<String> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    let mut names: Vec<_> = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    let is_side_file =
        |name: &String| names.iter().any(|other| other != name && config::is_part_of(name.as_ref(), other.as_ref()));
    let is_wanted =
        |name: &&String| is_database(&folder.join(name)) && !declared.covers(name.as_ref()) && !is_side_file(name);
    names.iter().filter(is_wanted).cloned().collect()
}
