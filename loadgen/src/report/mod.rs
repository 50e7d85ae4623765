//! Results for people: in the terminal, and as a page.

pub mod html;
mod output_file;
pub mod plot;
pub mod table;
pub mod terminal;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub use output_file::OutputFile;

/// Drawn on standard error, and only if that is a terminal.
pub(crate) fn progress_bar(length: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:40} {percent:>3}%  {msg}").expect("the template is constant and valid");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Three significant figures, or all the whole ones.
pub fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        _ if value.fract() == 0.0 => 0,
        ..1.0 => 3,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}
