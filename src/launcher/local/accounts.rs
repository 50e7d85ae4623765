//! The users that apps run as.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use uzers::os::unix::UserExt;

use crate::files::Owner;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

/// Who is to own the files that we make for a service, if not we.
pub fn owner_of(service: &crate::config::Service) -> anyhow::Result<Option<Owner>> {
    let account = service.containment.user.as_deref().map(Account::to_become).transpose()?.flatten();
    Ok(account.as_ref().map(Account::owner))
}

impl Account {
    /// `None` if it is the user that we run as already.
    pub fn to_become(user: &str) -> anyhow::Result<Option<Self>> {
        let found = user.parse().map_or_else(|_| uzers::get_user_by_name(user), uzers::get_user_by_uid);
        let found = found
            .with_context(|| format!("there is no user `{user}`; create it, as with `useradd --system {user}`"))?;
        let own = rustix::process::geteuid();
        if found.uid() == own.as_raw() {
            return Ok(None);
        }
        ensure!(own.is_root(), "only root can run an app as `{user}`; remove `user`, or start idlewake as root");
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
        let is_closed = |folder: &&Path| {
            folder.metadata().is_ok_and(|folder| {
                let in_group = folder.gid() == self.gid || self.groups.contains(&folder.gid());
                folder.mode()
                    & if folder.uid() == self.uid {
                        0o100
                    } else if in_group {
                        0o010
                    } else {
                        0o001
                    }
                    == 0
            })
        };
        path.ancestors().filter(is_closed).last()
    }
}
