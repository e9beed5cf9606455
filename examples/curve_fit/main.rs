//! Fits a curve by Levenberg–Marquardt on `jacfwd`, with standard errors.

#[path = "../common/mod.rs"]
pub mod common;
mod levenberg_marquardt;
mod nist;
mod nist_file;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use common::plot::{self, BLUE, GREY, ORANGE, Panel};
use gradstack::prelude::*;
use gradstack::random::Key;
use levenberg_marquardt::{Fit, fit};

/// Fits a peak on a decaying background to noisy data.
#[derive(Parser)]
struct Options {
    /// Where to write the plot
    #[arg(long, default_value = "target/plots/curve_fit.svg")]
    plot: PathBuf,
    /// Fit these files of NIST's certified nonlinear regression problems instead
    #[arg(long, num_args = 1.., value_name = "FILE")]
    nist: Vec<PathBuf>,
}

const NAMES: [&str; 5] = ["background", "decay", "height", "centre", "width"];

// ANCHOR: model
fn model(parameters: &Tensor, x: &Tensor) -> Tensor {
    let [background, decay, height, centre, width] = [0, 1, 2, 3, 4].map(|i| parameters.at(i));
    background * (-decay * x).exp() + height * (-0.5 * ((x - centre) / width).square()).exp()
}
// ANCHOR_END: model

fn run(plot: &Path) -> Result<()> {
    // ANCHOR: data
    let truth = tensor![8.0, 0.3, 4.0, 6.0, 0.7];
    let x = Tensor::linspace(0.0, 10.0, 120);
    let y = model(&truth, &x) + 0.25 * Key::new(0).normal(x.shape(), DType::F64);

    let start = tensor![5.0, 1.0, 2.0, 5.0, 2.0];
    let Fit { parameters, standard_errors, steps } = fit(&|parameters| model(parameters, &x) - &y, &start)?;
    // ANCHOR_END: data

    println!("converged in {steps} steps");
    for (i, name) in NAMES.iter().enumerate() {
        println!("{name:>10} = {:.3} ± {:.3}   (truth {:.1})", parameters.at(i), standard_errors.at(i), truth.at(i));
    }
    let panel = Panel::new("x", "y").dots("data", BLUE, &x, &y).line("start", GREY, &x, &model(&start, &x));
    plot::save(plot, &[panel.line("fit", ORANGE, &x, &model(&parameters, &x))])?;

    let worst: f64 = ((parameters - truth) / standard_errors).abs().amax().item();
    ensure!(worst < 4.0, "a parameter is {worst:.1} standard errors from the truth");
    Ok(())
}

fn main() -> Result<()> {
    let Options { plot, nist } = Options::parse();
    if nist.is_empty() {
        return run(&plot);
    }
    nist.iter().try_for_each(|path| nist::certify(path).with_context(|| path.display().to_string()))
}

#[test]
fn it_recovers_the_parameters() -> Result<()> {
    run(&tempfile::tempdir()?.path().join("plot.svg"))
}
