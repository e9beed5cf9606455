//! Hamiltonian Monte Carlo: one chain is written with `grad` and `scan`, and `vmap` runs many over their keys.

pub mod common;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Parser;
use common::plot::{self, BLUE, ORANGE, Panel};
use gradstack::prelude::*;
use gradstack::random::Key;

/// Samples a banana-shaped density, and compares the moments of the samples with the exact ones.
#[derive(Parser)]
struct Options {
    /// Where to write the plot
    #[arg(long, default_value = "target/plots/hmc.svg")]
    plot: PathBuf,
}

const CHAINS: usize = 256;
const WARM_UP: usize = 100;
const DRAWS: usize = 500;
const LEAPS: usize = 16;
const MAX_STEP: f64 = 0.3;
const BEND: f64 = 0.5;
const SPREAD: f64 = 0.5;

// ANCHOR: target
/// Minus the log density, up to a constant: x is standard normal, and y is normal around a parabola in x.
fn potential(position: &Tensor) -> Tensor {
    let (x, y) = (position.at(0), position.at(1));
    let parabola = BEND * (x.square() - 1.0);
    0.5 * (x.square() + ((y - parabola) / SPREAD).square())
}
// ANCHOR_END: target

// ANCHOR: sampler
/// A position and a momentum.
type Phase = (Tensor, Tensor);

fn energy((position, momentum): &Phase) -> Tensor {
    potential(position) + 0.5 * momentum.norm_squared()
}

fn leapfrog((position, momentum): &Phase, step: &Tensor) -> Phase {
    let midway = position + 0.5 * step * momentum;
    let momentum = momentum - step * grad(potential).call(&midway);
    (midway + 0.5 * step * &momentum, momentum)
}

/// The next position of a chain, and whether it is a new one.
fn transition(position: &Tensor, key: &Key) -> (Tensor, Tensor) {
    let [for_momentum, for_step, for_choice] = key.fork();
    let start = (position.clone(), for_momentum.normal(position.shape(), DType::F64));
    // The valley is steeper in the tails, where a chain would stick if it never took short steps.
    let step = MAX_STEP * for_step.uniform([], DType::F64);
    let end = for_loop(LEAPS, &start, |_, phase| leapfrog(phase, &step));
    // The energy of a path that diverged is infinite or NaN, and either compares as false.
    let accepted = for_choice.uniform([], DType::F64).log().lt(energy(&start) - energy(&end));
    (accepted.if_else(end.0, position), accepted)
}

/// The draws of one chain after its warm-up, and its rate of acceptance.
fn chain(key: &Key) -> (Tensor, Tensor) {
    let [for_start, for_moves] = key.fork();
    let start = for_start.normal([2], DType::F64);
    let (_, (draws, accepted)) = scan(&start, &for_moves.split(WARM_UP + DRAWS), |position, key| {
        let (next, accepted) = transition(position, key);
        (next.clone(), (next, accepted))
    });
    (draws.slice(s![WARM_UP.., ..]), accepted.to_dtype(DType::F64).mean())
}
// ANCHOR_END: sampler

/// Prints each moment beside its exact value, and requires them to agree within the sampling error.
fn check_moments(x: &Tensor, y: &Tensor) -> Result<()> {
    for (name, values, exact) in [
        ("E[x]", x.clone(), 0.0),
        ("E[y]", y.clone(), 0.0),
        ("E[x²]", x.square(), 1.0),
        ("E[y²]", y.square(), 2.0 * BEND * BEND + SPREAD * SPREAD),
        ("E[x²y]", x.square() * y, 2.0 * BEND),
    ] {
        // The draws of a chain are correlated, but the means of the chains are independent.
        let means = values.mean_dim(1);
        let (mean, error) = (means.mean().item::<f64>(), means.std(1).item::<f64>() / (CHAINS as f64).sqrt());
        println!("{name:>6} = {mean:6.3} ± {error:.3}   (exact {exact:.2})");
        ensure!(error < 0.05, "the chains disagree about {name}");
        ensure!((mean - exact).abs() < 4.0 * error, "{name} is more than four standard errors off");
    }
    Ok(())
}

fn run(plot: &Path) -> Result<()> {
    // ANCHOR: chains
    let (draws, acceptance) = jit(vmap(chain)).call(&Key::new(0).split(CHAINS));
    // ANCHOR_END: chains
    println!("{CHAINS} chains of {DRAWS} draws, {:.1}% accepted", 100.0 * acceptance.mean());
    let [x, y] = [0, 1].map(|i| draws.select(2, i));
    check_moments(&x, &y)?;

    let [some_x, some_y] = [&x, &y].map(|values| values.slice(s![.., ..;DRAWS / 2]));
    let cloud = Panel::new("x", "y").dots("", BLUE, &some_x, &some_y);
    let index = Tensor::linspace(1.0, 100.0, 100);
    let traces = Panel::new("draw", "x").line("chain 0", BLUE, &index, &x.slice(s![0, ..100]));
    plot::save(plot, &[cloud, traces.line("chain 1", ORANGE, &index, &x.slice(s![1, ..100]))])
}

fn main() -> Result<()> {
    run(&Options::parse().plot)
}

#[test]
fn the_moments_are_the_exact_ones() -> Result<()> {
    run(&tempfile::tempdir()?.path().join("plot.svg"))
}
