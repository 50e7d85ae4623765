//! The users that apps run as.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use uzers::os::unix::UserExt;

use crate::files::Owner;
use crate::sys;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

/// The owner of the files that we make for a service. `None` means that they stay ours.
pub fn owner_of(service: &crate::config::Service) -> anyhow::Result<Option<Owner>> {
    let Some(user) = &service.containment.user else { return Ok(None) };
    Ok(Account::to_become(user)?.as_ref().map(Account::owner))
}

impl Account {
    /// Looks a user up by name or number. Returns `None` for the user that we run as already.
    pub fn to_become(user: &str) -> anyhow::Result<Option<Self>> {
        let found = match user.parse() {
            Ok(uid) => uzers::get_user_by_uid(uid),
            Err(_) => uzers::get_user_by_name(user),
        };
        let found = found
            .with_context(|| format!("there is no user `{user}`; create it, as with `useradd --system {user}`"))?;
        if found.uid() == sys::user::own_uid() {
            return Ok(None);
        }
        ensure!(sys::user::is_root(), "only root can run an app as `{user}`; remove `user`, or start idlewake as root");
        let groups = found.groups().into_iter().flatten().map(|group| group.gid());
        Ok(Some(Self {
            name: found.name().to_string_lossy().into(),
            uid: found.uid(),
            gid: found.primary_group_id(),
            groups: groups.collect(),
            home: found.home_dir().into(),
        }))
    }

    pub fn owner(&self) -> Owner {
        Owner { uid: self.uid, gid: self.gid }
    }

    /// The first existing folder on the way to `path` that this user may not pass through.
    pub fn barrier<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_closed = |folder: &&Path| folder.metadata().is_ok_and(|folder| !self.may_enter(&folder));
        path.ancestors().filter(is_closed).last()
    }

    fn may_enter(&self, folder: &Metadata) -> bool {
        let needed_bit = if folder.uid() == self.uid {
            0o100
        } else if folder.gid() == self.gid || self.groups.contains(&folder.gid()) {
            0o010
        } else {
            0o001
        };
        folder.mode() & needed_bit != 0
    }
}
