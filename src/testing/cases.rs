//! The cases of property tests.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore further.
pub fn seeded() -> Config {
    let default = Config::default();
    let rng_seed = if default.rng_seed == RngSeed::Random { RngSeed::Fixed(2027) } else { default.rng_seed };
    Config { rng_seed, failure_persistence: None, ..default }
}
