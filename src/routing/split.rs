//! How a service's requests are shared among its versions.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::Name;

/// A client falls in one of this many shards, as at Google. So a share is a whole number of thousandths.
pub const SHARDS: u16 = 1000;

/// Shuffles the order in which shards migrate. It has no factor in common with [`SHARDS`], so no two get one turn.
const MIGRATION_STRIDE: u32 = 617;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard(u16);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SplitBy {
    #[default]
    Cookie,
    Ip,
    Random,
}

/// The shards that each version has. They add up to [`SHARDS`], unless there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shares(BTreeMap<Name, u16>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    pub shares: Shares,
    pub by: SplitBy,
    pub migration: Option<Migration>,
}

/// Shards move from these shares to the split's, one by one and each once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Migration {
    pub from: Shares,
    pub began: Timestamp,
    pub ends: Timestamp,
    /// Whether the traffic goes back if the versions that gain it prove worse.
    #[serde(default)]
    pub may_turn_back: bool,
}

impl Shard {
    pub fn random() -> Self {
        Self(fastrand::u16(..SHARDS))
    }

    /// The proxy's own cookies hold the shard's number. Google's hold other text.
    pub fn of_cookie(value: &str) -> Self {
        match value.parse() {
            Ok(number) if number < SHARDS => Self(number),
            _ => Self::hashed(value.as_bytes()),
        }
    }

    pub fn of_address(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::hashed(&address.octets()),
            // A host changes the lower half of its address from day to day.
            IpAddr::V6(address) => Self::hashed(&address.octets()[..8]),
        }
    }

    /// The hash is the same in every run, so that a restart moves no client.
    fn hashed(bytes: &[u8]) -> Self {
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
        let mut first_bytes = [0; 8];
        first_bytes.copy_from_slice(&digest.as_ref()[..8]);
        Self((u64::from_be_bytes(first_bytes) % u64::from(SHARDS)) as u16)
    }

    /// How far a migration has gone when this shard moves, from 0 to 1.
    fn turn(self) -> f64 {
        let place = u32::from(self.0) * MIGRATION_STRIDE % u32::from(SHARDS);
        f64::from(place) / f64::from(SHARDS)
    }
}

impl Migration {
    pub fn length(&self) -> Duration {
        self.ends.duration_since(self.began).unsigned_abs()
    }

    fn has_moved(&self, shard: Shard, now: Timestamp) -> bool {
        let length = self.ends.duration_since(self.began);
        now.duration_since(self.began) > length.mul_f64(shard.turn())
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Shares {
    /// Shares in proportion to the weights. A version with any weight at all gets at least one shard.
    pub fn weighted(weights: impl IntoIterator<Item = (Name, f64)>) -> Self {
        let weights: BTreeMap<_, _> = weights.into_iter().filter(|(_, weight)| *weight > 0.0).collect();
        let mut shards: BTreeMap<_, _> = weights.keys().map(|name| (name.clone(), 1)).collect();
        // Each further shard goes to the version with the most weight for the shards it has (Webster's method).
        for _ in shards.len()..usize::from(SHARDS) {
            let mut best_claim = 0.0;
            let mut winner = None;
            for (count, weight) in shards.values_mut().zip(weights.values()) {
                let claim = weight / (f64::from(*count) + 0.5);
                if claim >= best_claim {
                    best_claim = claim;
                    winner = Some(count);
                }
            }
            let Some(count) = winner else { break };
            *count += 1;
        }
        Self(shards)
    }

    pub fn all_to(version: Name) -> Self {
        Self([(version, SHARDS)].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn versions(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    /// The version's share, from 0 to 1.
    pub fn of(&self, version: &Name) -> f64 {
        self.0.get(version).map_or(0.0, |shards| f64::from(*shards) / f64::from(SHARDS))
    }

    /// Gives each version the name that `rename` returns. Those that get none leave their shares to the rest.
    pub fn mapped(&self, rename: impl Fn(&Name) -> Option<Name>) -> Self {
        if self.versions().all(|name| rename(name).as_ref() == Some(name)) {
            return self.clone();
        }
        Self::weighted(self.0.iter().filter_map(|(name, shards)| Some((rename(name)?, f64::from(*shards)))))
    }

    /// Each version has one run of shards, so a change in two shares moves only the clients that it must.
    fn owner(&self, Shard(shard): Shard) -> Option<&Name> {
        let mut end = 0;
        for (name, shards) in &self.0 {
            end += shards;
            if shard < end {
                return Some(name);
            }
        }
        None
    }
}

impl fmt::Display for Shares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> =
            self.0.iter().map(|(name, shards)| format!("{name} {}%", f64::from(*shards) / 10.0)).collect();
        f.write_str(&parts.join(", "))
    }
}

impl Split {
    pub fn of(shares: Shares) -> Self {
        Self { shares, ..Self::default() }
    }

    /// The versions that have traffic now, or will have by the end of a migration. One may come twice.
    pub fn versions(&self) -> impl Iterator<Item = &Name> {
        self.shares.versions().chain(self.migration.iter().flat_map(|migration| migration.from.versions()))
    }

    pub fn has(&self, version: &Name) -> bool {
        self.versions().any(|name| name == version)
    }

    /// Whether more than one version has traffic.
    pub fn is_divided(&self) -> bool {
        let mut versions = self.versions();
        let Some(first) = versions.next() else { return false };
        versions.any(|name| name != first)
    }

    /// `now` is called only during a migration.
    pub fn version_for(&self, shard: Shard, now: impl FnOnce() -> Timestamp) -> Option<&Name> {
        if let Some(migration) = &self.migration
            && !migration.has_moved(shard, now())
        {
            return migration.from.owner(shard);
        }
        self.shares.owner(shard)
    }

    /// The shares as they stand, part of the way through a migration.
    pub fn shares_at(&self, now: Timestamp) -> Shares {
        if self.migration.is_none() {
            return self.shares.clone();
        }
        let mut shards = BTreeMap::new();
        for name in (0..SHARDS).filter_map(|shard| self.version_for(Shard(shard), || now)) {
            *shards.entry(name.clone()).or_default() += 1;
        }
        Shares(shards)
    }

    pub fn mapped(&self, rename: impl Fn(&Name) -> Option<Name>) -> Self {
        let mut split = Self { shares: self.shares.mapped(&rename), by: self.by, migration: None };
        if let Some(migration) = &self.migration {
            let from = migration.from.mapped(&rename);
            // A migration goes on only while both of its ends have a version.
            if split.shares.is_empty() {
                split.shares = from;
            } else if !from.is_empty() {
                split.migration = Some(Migration { from, ..*migration });
            }
        }
        split
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(weights: &[f64]) -> Shares {
        Shares::weighted(
            weights.iter().zip(1..).map(|(weight, number)| (format!("v{number}").parse().unwrap(), *weight)),
        )
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_shard_has_an_owner_in_proportion(weights in proptest::collection::vec(0.0001..100.0, 1..6)) {
            let shares = shares(&weights);
            let total: f64 = weights.iter().sum();
            for (name, weight) in shares.versions().zip(&weights) {
                let owned = (0..SHARDS).filter(|shard| shares.owner(Shard(*shard)) == Some(name)).count() as f64;
                assert!(owned >= 1.0 && (owned - 1000.0 * weight / total).abs() < 5.0, "{shares}");
            }
            assert!(shares.owner(Shard(SHARDS - 1)).is_some());
        }
    }

    #[test]
    fn round_shares_are_exact() {
        assert_eq!(shares(&[0.7, 0.2, 0.1, 0.0]).to_string(), "v1 70%, v2 20%, v3 10%");
        assert_eq!(shares(&[99.9, 0.1]).to_string(), "v1 99.9%, v2 0.1%");
    }

    #[test]
    fn a_migration_moves_shards_evenly_and_never_back() {
        let at = |seconds| Timestamp::UNIX_EPOCH + Duration::from_secs(seconds);
        let migration = Some(Migration { from: shares(&[1.0]), began: at(10), ends: at(110), may_turn_back: true });
        let split = Split { migration, ..Split::of(shares(&[0.0, 1.0])) };
        let seen = [0, 10, 35, 110, 999].map(|seconds| split.shares_at(at(seconds)).to_string());
        assert_eq!(seen, ["v1 100%", "v1 100%", "v1 75%, v2 25%", "v2 100%", "v2 100%"]);
        for shard in (0..SHARDS).map(Shard) {
            assert!((0..120).map(|seconds| split.version_for(shard, || at(seconds))).is_sorted());
        }
    }

    #[test]
    fn addresses_spread_evenly_and_keep_their_shard() {
        let low =
            (0..100_000u32).filter(|host| Shard::of_address(IpAddr::from((10 << 24 | host).to_be_bytes())).0 < 300);
        assert!(low.count().abs_diff(30_000) < 1000);
        let shard = |text: &str| Shard::of_address(text.parse().unwrap());
        assert_eq!(shard("2001:db8::1"), shard("2001:db8::2:3"));
    }

    #[test]
    fn a_cookie_is_a_shard_number_or_is_hashed() {
        assert_eq!(Shard::of_cookie("7"), Shard(7));
        let start_of_sha256: u64 = 0xba78_16bf_8f01_cfea;
        assert_eq!(Shard::of_cookie("abc"), Shard((start_of_sha256 % 1000) as u16));
    }
}
