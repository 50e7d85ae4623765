//! `idlewake init`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::config::{self, Data, Name, Project, quoted, read_text};
use crate::data::is_database;

#[derive(clap::Args)]
pub struct Args {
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

pub fn run(args: &Args) -> anyhow::Result<()> {
    let folder = args.folder.canonicalize().with_context(|| format!("cannot open {}", args.folder.display()))?;
    if let Some(file) = config::find(&folder, "idlewake")? {
        anyhow::bail!("{} is there already; edit it, or remove it first", file.display());
    }
    let mut text = format!("project: {}\n{HEADER}services:\n", Name::of_folder(&folder));
    let own = config::find(&folder, "app")?.is_none().then(|| recognise(&folder)).flatten();
    let has_files = config::subfolders(&folder)
        .chain([folder.clone()])
        .any(|folder| matches!(config::find(&folder, "app"), Ok(Some(_))));
    let listed = if has_files { Project::load(&folder)?.services } else { Vec::new() };
    for service in &listed {
        let file = service.place.file.strip_prefix(&folder).unwrap_or(&service.place.file).display().to_string();
        text +=
            &format!("  {}:\n    file: {}  # keys beside this are laid over it\n", service.id.service, quoted(&file));
        text += &persist_line(&service.folder, &service.data);
    }
    let mut found: Vec<_> = listed.iter().map(|service| format!("the service `{}`", service.id.service)).collect();
    if let Some((what, keys)) =
        own.filter(|_| listed.iter().all(|service| service.id.service != Name::default_service()))
    {
        text += &format!("  default:  # {what}\n");
        text.extend(keys.lines().map(|line| format!("    {line}\n")));
        text += &persist_line(&folder, &Data::default());
        found.push(what.into());
    }
    ensure!(
        !found.is_empty(),
        "there is no app here that we know how to start; write an app.yaml with `entrypoint: COMMAND`, or try `idlewake run -- COMMAND`"
    );
    let file = args.folder.join("idlewake.yaml");
    std::fs::write(&file, if text.contains("static_files:") { text } else { text + FOOTER })
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(writeln!(io::stdout(), "wrote {}, for {}\nNext: idlewake serve", file.display(), found.join(", "))?)
}

/// What it is, and its keys.
fn recognise(folder: &Path) -> Option<(&'static str, String)> {
    let (has, text) =
        (|name: &str| folder.join(name).is_file(), |name: &str| read_text(&folder.join(name)).unwrap_or_default());
    let python = |entrypoint: String| {
        let build = if has("requirements.txt") || has("pyproject.toml") {
            ""
        } else {
            "\nbuild: false  # it has no requirements.txt, so it runs with what is on PATH"
        };
        format!("runtime: python3{build}{entrypoint}")
    };
    let gunicorn = |app: String| {
        python(format!("\nentrypoint: gunicorn --bind 127.0.0.1:$PORT --threads 10 --timeout 0 {}", quoted(&app)))
    };
    let scripts =
        serde_json::from_str::<serde_json::Value>(&text("package.json")).unwrap_or_default()["scripts"].take();
    let module = |word: &str| {
        ["main", "app", "server", "wsgi"].into_iter().find(|module| text(&format!("{module}.py")).contains(word))
    };
    let django = config::subfolders(folder).find(|package| has("manage.py") && package.join("wsgi.py").is_file());
    let files = |root: &str| {
        format!(
            "handlers:\n- url: /(.*/)?\n  static_files: {root}\\1index.html\n  upload: {root}.*\n- url: /\n  static_dir: ./{root}"
        )
    };
    Some(match () {
        () if has("Procfile") && (has("requirements.txt") || has("pyproject.toml")) => ("a Python app with a Procfile", python(String::new())),
        () if django.is_some() && !has("requirements.txt") && !has("pyproject.toml") => {
            ("a Django app", "# For production, add a requirements.txt and run `idlewake init` again.\nentrypoint: python3 manage.py runserver --noreload 127.0.0.1:$PORT".into())
        }
        () if django.is_some() => ("a Django app", gunicorn(format!("{}.wsgi", django?.file_name()?.display()))),
        () if module("FastAPI(").is_some() => ("a FastAPI app", python(format!("\nentrypoint: uvicorn --port $PORT {}:app", module("FastAPI(")?))),
        () if module("Flask(").is_some() => ("a Flask app", gunicorn(format!("{}:app", module("Flask(")?))),
        () if has("config.ru") => ("a Ruby app", "runtime: ruby33".into()),
        () if has("index.php") || has("public/index.php") => ("a PHP app", "runtime: php83".into()),
        () if has("go.mod") => ("a Go app", "runtime: go122".into()),
        () if scripts["start"].is_string() || has("server.js") => ("a Node.js app", "runtime: nodejs22".into()),
        () if scripts["build"].as_str().is_some_and(|script| script.contains("vite")) => {
            ("a Vite app, built to static files", format!("build: npm install --no-audit --no-fund && npm run build\nper_version: [dist]\n{}", files("dist/")))
        }
        () if has("pom.xml") || has("build.gradle") || has("build.gradle.kts") => ("a Java app", "runtime: java21".into()),
        () if has("Procfile") => ("an app with a Procfile", "exclusive: true  # never two instances at once".into()),
        () if has("index.html") => ("static files", files("")),
        () => return None,
    })
}

fn persist_line(folder: &Path, declared: &Data) -> String {
    let mut names: Vec<_> = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    let is_main_file =
        |name: &&String| !names.iter().any(|other| other != *name && config::is_part_of(name.as_ref(), other.as_ref()));
    let databases = names
        .iter()
        .filter(|name| is_database(&folder.join(name)) && !declared.covers(name.as_ref()))
        .filter(is_main_file);
    let mut paths: Vec<_> = databases.map(|name| quoted(name)).collect();
    if paths.is_empty() && folder.join("manage.py").is_file() && !declared.covers("db.sqlite3".as_ref()) {
        paths.push("db.sqlite3".into());
    }
    match paths.is_empty() {
        true => {
            "    # persist: [uploads/]       # what the app writes beside its code, for all versions to share\n".into()
        }
        false => {
            // This list takes the place of the service file's.
            paths.extend(declared.persist.iter().map(|shared| quoted(&shared.to_string())));
            format!("    persist: [{}]  # shared by all versions, and kept through every deploy\n", paths.join(", "))
        }
    }
}
