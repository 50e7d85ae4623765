//! A root proxy follows no path that an app can change.
//!
//! Each test plants what an app could in the folders of a version, and checks a file that only the proxy's user may touch.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::PathBuf;

use idlewake::files::Folder;
use tempfile::TempDir;

use crate::harness::{Proxy, Setup, is_root};

const COPY: &str = "state/versions/default/v2";
const NOBODY: u32 = 65534;

/// A private folder with one file, `key`.
struct Vault(TempDir);

impl Vault {
    fn new() -> Self {
        let vault = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(vault.0.path(), Permissions::from_mode(0o700)).unwrap();
        fs::write(vault.key(), "secret").unwrap();
        fs::set_permissions(vault.key(), Permissions::from_mode(0o600)).unwrap();
        vault
    }

    fn key(&self) -> PathBuf {
        self.0.path().join("key")
    }

    #[track_caller]
    fn assert_untouched(&self) {
        assert_eq!(self.0.path().read_dir().unwrap().count(), 1);
        assert_eq!(fs::read_to_string(self.key()).unwrap(), "secret");
        assert_eq!(self.key().metadata().unwrap().uid(), rustix::process::geteuid().as_raw());
    }
}

/// A proxy with v2 deployed. Under root, the app runs as `nobody` and owns the served folder.
fn deployed(persist: &str) -> Proxy {
    let user = if is_root() { "user: nobody" } else { "" };
    let setup = Setup::app("", &format!("{user}\nper_version: journal\npersist: [{persist}]")).file("data.json", "");
    let app = setup.folder().join("app");
    let program = app.canonicalize().unwrap();
    fs::remove_file(&app).unwrap();
    fs::copy(program, app).unwrap();
    if is_root() {
        chown(setup.folder(), Some(NOBODY), None).unwrap();
    }
    let proxy = setup.start();
    proxy.cli("deploy");
    proxy
}

#[test]
fn bringing_a_save_home_writes_through_no_link() {
    let vault = Vault::new();
    let proxy = deployed("data.json");
    for draft in ["data.json.new", "data.json.idlewake-draft", &format!("{COPY}/data.json.idlewake-draft")] {
        symlink(vault.key(), proxy.path(draft)).unwrap();
    }
    fs::remove_file(proxy.path("data.json")).unwrap();
    symlink(vault.key(), proxy.path("data.json")).unwrap();
    fs::remove_file(proxy.path(&format!("{COPY}/data.json"))).unwrap();
    proxy.get("/?append=data.json&by_renaming").ok();
    proxy.cli("sleep default");
    proxy.cli("deploy");
    vault.assert_untouched();
    assert_eq!(proxy.get("/?file=data.json").text(), "x");
}

#[test]
fn no_link_is_made_and_nothing_is_removed_through_a_folder_that_became_a_link() {
    let vault = Vault::new();
    let proxy = deployed("inner/key");
    proxy.cli("deploy");
    fs::remove_dir_all(proxy.path(&format!("{COPY}/inner"))).unwrap();
    symlink(vault.0.path(), proxy.path(&format!("{COPY}/inner"))).unwrap();
    assert!(proxy.cli_error("rollback").contains("is a link, which is not followed"));
    proxy.cli("delete default/v2 --force");
    vault.assert_untouched();
}

#[test]
fn a_fifo_or_a_very_deep_tree_holds_nothing_up() {
    let proxy = deployed("");
    let copy = Folder::open(&proxy.path(COPY)).unwrap();
    for folder in [&copy, &Folder::open(&proxy.path("")).unwrap()] {
        rustix::fs::mkfifoat(folder.reopen().unwrap(), "pipe.pid", rustix::fs::Mode::RWXU).unwrap();
    }
    copy.make_folders("d/".repeat(3000), 0o755, None).unwrap();
    assert!(proxy.cli_error("deploy").contains("persist: [d/]"));
    proxy.cli("deploy --force");
    proxy.cli("delete default/v2 --force");
    assert!(!proxy.path(COPY).exists());
}

#[test]
fn a_copy_has_no_setuid_file_and_no_planted_hard_link() {
    let vault = Vault::new();
    let proxy = deployed("");
    fs::set_permissions(proxy.path("data.json"), Permissions::from_mode(0o6755)).unwrap();
    proxy.cli("deploy");
    assert_eq!(proxy.path("state/versions/default/v3/data.json").metadata().unwrap().mode() & 0o7777, 0o755);
    if is_root() {
        fs::hard_link(vault.key(), proxy.path("planted")).unwrap();
        assert!(proxy.cli_error("deploy").contains("hard link"));
    }
}

#[test]
fn another_users_link_is_followed_only_to_what_that_user_may_read() {
    let vault = Vault::new();
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("link");
    symlink(vault.key(), &link).unwrap();
    assert!(idlewake::files::open_guarded(&link).is_ok());
    if is_root() {
        std::os::unix::fs::lchown(&link, Some(NOBODY), None).unwrap();
        assert!(idlewake::files::open_guarded(&link).is_err());
        chown(vault.key(), Some(NOBODY), None).unwrap();
        assert!(idlewake::files::open_guarded(&link).is_ok());
    }
}
