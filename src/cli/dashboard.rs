//! `idlewake dashboard`

use std::io::{self, Write};
use std::process::{Command, Stdio};

use crate::admin::AdminClient;
use crate::files::write_whole;

#[derive(clap::Args)]
pub struct DashboardArgs {
    /// Only print its URL
    #[arg(long)]
    no_open: bool,
}

pub async fn run(args: DashboardArgs, admin: &AdminClient) -> anyhow::Result<()> {
    let url = admin.dashboard_url().await?;
    writeln!(io::stdout(), "{url}")?;
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    if args.no_open || !has_display {
        return Ok(());
    }
    // The browser is given a private file, because the URL holds the token and every user can read a command line.
    let file = admin.state_folder().join("dashboard.html");
    let redirect = format!("<!doctype html><meta http-equiv=\"refresh\" content=\"0;url={url}\">");
    write_whole(&file, redirect.as_bytes(), 0o600)?;
    if let Err(error) = Command::new("xdg-open").arg(file).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
        eprintln!("note: open that in a browser; xdg-open could not be run ({error})");
    }
    Ok(())
}
