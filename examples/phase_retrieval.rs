//! Phase retrieval: a complex wave is found again from the magnitudes of its Fourier transforms, by gradient descent.

pub mod common;

use std::f64::consts::TAU;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Parser;
use common::plot::{self, BLUE, GREY, ORANGE, Panel};
use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{Fft, FftNorm};

/// Recovers a chirped pulse from diffraction patterns, which have lost its phase.
#[derive(Parser)]
struct Options {
    /// Where to write the plot
    #[arg(long, default_value = "target/plots/phase_retrieval.svg")]
    plot: PathBuf,
}

const POINTS: usize = 128;
const MASKS: usize = 8;
const STEPS: usize = 200;

/// What a detector sees of the wave behind each mask.
fn patterns(wave: &Tensor, masks: &Tensor) -> Tensor {
    (masks * wave).fft(Fft::along(-1).norm(FftNorm::Ortho)).abs()
}

/// The last guess, and the misfit before each step.
fn retrieve(guess: &Tensor, masks: &Tensor, seen: &Tensor) -> (Tensor, Tensor) {
    let misfit = |wave: &Tensor| (patterns(wave, masks) - seen).norm_squared() / (2 * MASKS);
    scan(guess, &Tensor::arange(0..STEPS as i64), |wave, _| {
        let (gradient, value) = grad_and_value(misfit).call(wave);
        (wave - gradient, value)
    })
}

fn run(plot: &Path) -> Result<()> {
    let t = Tensor::linspace(-3.0, 3.0, POINTS);
    let wave = Tensor::polar(&(-0.5 * t.square()).exp(), &(3.0 * t.square()));
    let phasors =
        |seed, shape: &[usize]| Tensor::polar(&Tensor::scalar(1.0), &(TAU * Key::new(seed).uniform(shape, DType::F64)));
    let (masks, guess) = (phasors(0, &[MASKS, POINTS]), phasors(1, &[POINTS]));

    let (found, misfits) = jit(retrieve).call(&guess, &masks, &patterns(&wave, &masks));
    // No pattern shows a phase that all points share.
    let found = &found * found.vdot(&wave).sgn();
    let error = ((&found - &wave).norm() / wave.norm()).item::<f64>();
    println!("{MASKS} patterns of {POINTS} points, {STEPS} steps: the relative error is {error:.0e}");
    ensure!(error < 1e-6, "the wave was not found");

    let waves = Panel::new("t", "wave").line("true", GREY, &t, &wave.real()).line("", GREY, &t, &wave.imag());
    let waves = waves.dots("real", BLUE, &t, &found.real()).dots("imaginary", ORANGE, &t, &found.imag());
    let steps = Tensor::linspace(1.0, STEPS as f64, STEPS);
    plot::save(plot, &[waves, Panel::new("step", "log₁₀ misfit").line("", BLUE, &steps, &misfits.log10())])
}

fn main() -> Result<()> {
    run(&Options::parse().plot)
}

#[test]
fn the_wave_is_found() -> Result<()> {
    run(&tempfile::tempdir()?.path().join("plot.svg"))
}
