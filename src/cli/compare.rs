//! `idlewake compare`

use std::path::PathBuf;

use idlewake_loadgen::compare;
use idlewake_loadgen::report::terminal;

use super::output::print_json;

#[derive(clap::Args)]
pub struct CompareArgs {
    /// The output of `load --json` or `coldstart --json`
    before: PathBuf,
    /// Another of the same kind
    after: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &CompareArgs) -> anyhow::Result<()> {
    let differences = compare::files(&args.before, &args.after)?;
    if args.json { print_json(&differences) } else { Ok(terminal::comparison(&mut std::io::stdout(), &differences)?) }
}
