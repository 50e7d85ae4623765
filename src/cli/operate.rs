//! `idlewake sleep`, `wake`, `stop`, `start` and `scale`

use std::io::{self, Write};

use super::Target;
use crate::admin::AdminClient;
use crate::engine::Command;

pub(super) async fn run(Target { target }: Target, command: Command, admin: &AdminClient) -> anyhow::Result<()> {
    let status = admin.operate(target, command).await?;
    let count = status.instances.len();
    Ok(writeln!(
        io::stdout(),
        "{} is {}, with {count} instance{}",
        status.id,
        status.state,
        if count == 1 { "" } else { "s" }
    )?)
}
