//! What the examples share that is not about gradstack: plots and progress bars.

pub mod plot;

use indicatif::{ProgressBar, ProgressStyle};

/// A bar on the terminal, which goes away when it is done.
pub fn progress_bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len}, {eta} left").expect("a valid template");
    ProgressBar::new(steps as u64).with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}
