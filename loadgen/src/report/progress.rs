//! The bar that shows how far a run is.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The bar is drawn on standard error, and only if that is a terminal.
pub(crate) fn progress_bar(length: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:40} {percent:>3}%  {msg}").expect("the template is constant and valid");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}
