//! The SQLite database in the state folder.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::Name;

/// Step `n` takes the format from version `n` to `n + 1`. A released step never changes.
const MIGRATIONS: &[&str] = &[
    "CREATE TABLE load_history (service TEXT NOT NULL, slot INTEGER NOT NULL, load REAL NOT NULL, PRIMARY KEY (service, slot)) WITHOUT ROWID",
    "CREATE TABLE cron_jobs (key TEXT PRIMARY KEY, memory TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE services (key TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
     CREATE TABLE overrides (key TEXT PRIMARY KEY, overrides TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE settings (key TEXT PRIMARY KEY, settings TEXT NOT NULL) WITHOUT ROWID",
];

/// The tables that hold one JSON document for each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Table {
    CronJobs,
    /// Each service's deployed versions and its split.
    Services,
    /// What commands have changed about each version.
    Overrides,
    /// The settings, gates and secrets of each service's deployed versions.
    Settings,
}

/// A document to store, or to remove.
pub struct Row {
    table: Table,
    key: String,
    text: Option<String>,
}

impl Row {
    /// `None` removes the document.
    pub fn new(table: Table, key: String, document: Option<&impl Serialize>) -> anyhow::Result<Self> {
        Ok(Self { table, key, text: document.map(serde_json::to_string).transpose()? })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it has format {0}, from a newer idlewake; upgrade, or use another --state")]
    Newer(u32),
    #[error("it is damaged ({0})")]
    Damaged(String),
    #[error(transparent)]
    Other(rusqlite::Error),
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Other(error),
        }
    }
}

/// Calls block, unless they are `async`.
#[derive(Clone)]
pub struct Database {
    connection: Arc<Mutex<Connection>>,
    spare: Arc<Path>,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let mut connection = Connection::open(path)?;
        // With a rollback journal, a commit is the journal's removal, and only EXTRA waits for that to reach the disk.
        connection.pragma_update(None, "synchronous", "EXTRA")?;
        // A secret that has been replaced must not linger in a free page.
        connection.pragma_update(None, "secure_delete", true)?;
        let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(OpenError::Damaged(verdict.replace('\n', " ")));
        }
        let upgrade = connection.transaction()?;
        let version: u32 = upgrade.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version as usize > MIGRATIONS.len() {
            return Err(OpenError::Newer(version));
        }
        for (step, done) in MIGRATIONS.iter().zip(1u32..).skip(version as usize) {
            upgrade.execute_batch(step)?;
            upgrade.pragma_update(None, "user_version", done)?;
        }
        upgrade.commit()?;
        Ok(Self { connection: Mutex::new(connection).into(), spare: Self::spare_of(path).into() })
    }

    /// Where a second copy is kept while there are deployed versions, to recover from.
    pub(super) fn spare_of(path: &Path) -> PathBuf {
        path.with_added_extension("spare")
    }

    /// A spare that cannot be renewed is removed, since an outdated one would bring back old gates.
    pub(super) fn renew_spare(&self) {
        let connection = self.connection.lock();
        let draft = self.spare.with_added_extension("new");
        let renew = || {
            let _ = fs::remove_file(&draft);
            if !connection.prepare("SELECT 1 FROM services")?.exists([])? {
                let _ = fs::remove_file(&self.spare);
                return Ok(());
            }
            let file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            connection.execute("VACUUM INTO CAST(? AS TEXT)", [draft.as_os_str().as_encoded_bytes()])?;
            file.sync_all()?;
            anyhow::Ok(fs::rename(&draft, &self.spare)?)
        };
        if let Err(error) = renew() {
            tracing::warn!("cannot write {}: {error:#}", self.spare.display());
            let _ = fs::remove_file(&draft);
            let _ = fs::remove_file(&self.spare);
        }
    }

    pub fn documents<T: DeserializeOwned>(&self, table: Table) -> anyhow::Result<HashMap<String, T>> {
        let connection = self.connection.lock();
        let mut query = connection.prepare(&format!("SELECT * FROM {table}"))?;
        let rows = query
            .query_and_then([], |row| anyhow::Ok((row.get(0)?, serde_json::from_str(row.get_ref(1)?.as_str()?)?)))?;
        rows.collect::<Result<_, _>>().with_context(|| format!("cannot read the table {table} of the state database"))
    }

    /// `None` removes it. It is on disk when this returns.
    pub async fn put(&self, table: Table, key: String, document: Option<&impl Serialize>) -> anyhow::Result<()> {
        self.write(vec![Row::new(table, key, document)?]).await
    }

    /// All of the rows or none. They are on disk when this returns.
    pub async fn write(&self, rows: Vec<Row>) -> anyhow::Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let database = self.clone();
        tokio::task::spawn_blocking(move || database.write_now(&rows)).await?
    }

    /// The blocking form of [`Self::write`].
    pub fn write_now(&self, rows: &[Row]) -> anyhow::Result<()> {
        let write = || {
            let mut connection = self.connection.lock();
            let change = connection.transaction()?;
            for Row { table, key, text } in rows {
                match text {
                    Some(text) => {
                        change.execute(&format!("INSERT OR REPLACE INTO {table} VALUES (?, ?)"), [key, text])?
                    }
                    None => change.execute(&format!("DELETE FROM {table} WHERE key = ?"), [key])?,
                };
            }
            change.commit()
        };
        write().context("cannot write to the state database")?;
        // Cron times change every minute, and an old one only makes a job run once more.
        if rows.iter().any(|row| row.table != Table::CronJobs) {
            self.renew_spare();
        }
        Ok(())
    }

    /// By service, since its traffic outlasts any one version.
    pub fn load_history(&self, service: &Name) -> rusqlite::Result<Vec<(i64, f64)>> {
        let connection = self.connection.lock();
        let mut query = connection.prepare_cached("SELECT slot, load FROM load_history WHERE service = ?")?;
        query.query_map([service.as_str()], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }

    /// Also forgets every service's slots before `oldest`, which bounds the table.
    pub fn remember_load(&self, service: &Name, slot: i64, load: f64, oldest: i64) -> rusqlite::Result<()> {
        let mut connection = self.connection.lock();
        let change = connection.transaction()?;
        change.execute("INSERT OR REPLACE INTO load_history VALUES (?, ?, ?)", (service.as_str(), slot, load))?;
        change.execute("DELETE FROM load_history WHERE slot < ?", [oldest])?;
        change.commit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_bounded_survives_reopening_and_a_newer_format_is_refused() {
        let (folder, service) = (tempfile::tempdir().unwrap(), Name::default_service());
        let path = folder.path().join("state.db");
        (0..5).for_each(|slot| Database::open(&path).unwrap().remember_load(&service, slot, 0.5, slot - 1).unwrap());
        assert_eq!(Database::open(&path).unwrap().load_history(&service).unwrap(), [(3, 0.5), (4, 0.5)]);
        let database = Database::open(&path).unwrap();
        let level: u8 = database.connection.lock().pragma_query_value(None, "synchronous", |row| row.get(0)).unwrap();
        assert_eq!(level, 3, "EXTRA");
        Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        assert!(format!("{:#}", Database::open(&path).err().unwrap()).contains("from a newer idlewake"));
    }
}
