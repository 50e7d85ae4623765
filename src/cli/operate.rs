//! `idlewake sleep`, `wake`, `stop`, `start` and `scale`

use std::io::{self, Write};

use crate::admin::{AdminClient, Selector};
use crate::engine::Command;

#[derive(clap::Args)]
pub struct TargetArgs {
    #[arg(value_name = "SERVICE[/VERSION]")]
    pub target: Selector,
}

pub async fn run(args: TargetArgs, command: Command, admin: &AdminClient) -> anyhow::Result<()> {
    let status = admin.operate(args.target, command).await?;
    let count = status.instances.len();
    let noun = if count == 1 { "instance" } else { "instances" };
    Ok(writeln!(io::stdout(), "{} is {}, with {count} {noun}", status.id, status.state)?)
}
