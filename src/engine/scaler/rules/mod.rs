//! Scaling by rules: sampling their metrics, and running them once for each sample.

mod runner;
mod sampler;
mod verdict;
mod window;

pub(super) use runner::Rules;
