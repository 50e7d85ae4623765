//! Projects and services, from text.

use crate::config::{Problems, Project, Service};

/// Loads text as an `idlewake.yaml`.
pub fn project(yaml: &str) -> Result<Project, Problems> {
    folder(&[("idlewake.yaml", yaml)])
}

/// Loads a folder with these files.
pub fn folder(files: &[(&str, &str)]) -> Result<Project, Problems> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    Project::load(folder.path())
}

/// Loads an `app.yaml` with an entrypoint and these lines.
pub fn service(lines: &str) -> Service {
    let yaml = format!("entrypoint: app\n{lines}");
    Service::from_text(&yaml).unwrap()
}
