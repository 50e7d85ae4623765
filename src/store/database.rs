//! The SQLite database in the state folder.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::Name;

/// Step `n` takes the format from version `n` to `n + 1`. A released step never changes.
const MIGRATIONS: &[&str] = &[
    "CREATE TABLE load_history (service TEXT NOT NULL, slot INTEGER NOT NULL, load REAL NOT NULL, PRIMARY KEY (service, slot)) WITHOUT ROWID",
    "CREATE TABLE cron_jobs (key TEXT PRIMARY KEY, memory TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE services (key TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
     CREATE TABLE overrides (key TEXT PRIMARY KEY, overrides TEXT NOT NULL) WITHOUT ROWID",
];

/// The tables that hold one JSON document for each key.
#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Table {
    CronJobs,
    /// Each service's deployed versions and its split.
    Services,
    /// What commands have changed about each version.
    Overrides,
}

/// Calls block, unless they are `async`.
#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let mut connection = Connection::open(path)?;
            let upgrade = connection.transaction()?;
            let version: u32 = upgrade.pragma_query_value(None, "user_version", |row| row.get(0))?;
            ensure!(
                version as usize <= MIGRATIONS.len(),
                "it has format {version}, from a newer idlewake; upgrade, or use another --state"
            );
            for (step, done) in MIGRATIONS.iter().zip(1u32..).skip(version as usize) {
                upgrade.execute_batch(step)?;
                upgrade.pragma_update(None, "user_version", done)?;
            }
            upgrade.commit()?;
            Ok(Self(Mutex::new(connection).into()))
        };
        open().with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn documents<T: DeserializeOwned>(&self, table: Table) -> anyhow::Result<HashMap<String, T>> {
        let connection = self.0.lock();
        let mut query = connection.prepare(&format!("SELECT * FROM {table}"))?;
        let rows = query
            .query_and_then([], |row| anyhow::Ok((row.get(0)?, serde_json::from_str(row.get_ref(1)?.as_str()?)?)))?;
        rows.collect::<Result<_, _>>().with_context(|| format!("cannot read the table {table} of the state database"))
    }

    /// `None` removes it. It is on disk when this returns.
    pub async fn put(&self, table: Table, key: String, document: Option<&impl Serialize>) -> anyhow::Result<()> {
        let (connection, text) = (self.0.clone(), document.map(serde_json::to_string).transpose()?);
        let write = move || match text {
            Some(text) => {
                connection.lock().execute(&format!("INSERT OR REPLACE INTO {table} VALUES (?, ?)"), [key, text])
            }
            None => connection.lock().execute(&format!("DELETE FROM {table} WHERE key = ?"), [key]),
        };
        tokio::task::spawn_blocking(write).await?.map(drop).context("cannot write to the state database")
    }

    /// By service, since its traffic outlasts any one version.
    pub fn load_history(&self, service: &Name) -> rusqlite::Result<Vec<(i64, f64)>> {
        let connection = self.0.lock();
        let mut query = connection.prepare_cached("SELECT slot, load FROM load_history WHERE service = ?")?;
        query.query_map([service.as_str()], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }

    /// Also forgets every service's slots before `oldest`, which bounds the table.
    pub fn remember_load(&self, service: &Name, slot: i64, load: f64, oldest: i64) -> rusqlite::Result<()> {
        let mut connection = self.0.lock();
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
        Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        assert!(format!("{:#}", Database::open(&path).err().unwrap()).contains("from a newer idlewake"));
    }
}
