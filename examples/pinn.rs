//! A physics-informed network: it learns the solution of a Poisson problem from the equation alone.

pub mod common;

use std::f64::consts::PI;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Parser;
use common::plot::{self, BLUE, GREY, ORANGE, Panel};
use gradstack::optim::{Adam, AdamState, Optimizer};
use gradstack::random::Key;
use gradstack::{laplacian, prelude::*};

/// Solves -Δu = f on the unit square, with u = 0 on its edge.
#[derive(Parser)]
struct Options {
    /// Where to write the plot
    #[arg(long, default_value = "target/plots/pinn.svg")]
    plot: PathBuf,
}

const WIDTH: usize = 20;
const POINTS: usize = 64;
const STEPS: usize = 1500;
const LEARNING_RATE: f64 = 0.02;

// ANCHOR: problem
fn exact(point: &Tensor) -> Tensor {
    (PI * point.at(0)).sin() * (2.0 * PI * point.at(1)).sin()
}

fn source(point: &Tensor) -> Tensor {
    5.0 * PI * PI * exact(point)
}

/// The weight and bias of each layer.
type Network = [(Tensor, Tensor); 3];

/// The network's value at one point, times a factor that makes it 0 on the edge.
fn solution([first, second, last]: &Network, point: &Tensor) -> Tensor {
    let layer = |(weight, bias): &(Tensor, Tensor), x: Tensor| x.matmul(weight) + bias;
    let hidden = layer(second, layer(first, 2.0 * point - 1.0).tanh()).tanh();
    let bubble = 4.0 * point * (1.0 - point);
    bubble.at(0) * bubble.at(1) * layer(last, hidden).at(0)
}

fn loss(network: &Network, points: &Tensor) -> Tensor {
    let curvature = laplacian(|point: &Tensor| solution(network, point));
    let residual = |point: &Tensor| curvature.call(point) + source(point);
    vmap(residual).call(points).square().mean()
}
// ANCHOR_END: problem

// ANCHOR: train
/// The trained network, and the loss at each step.
fn train(mut network: Network, mut key: Key) -> (Network, Tensor) {
    let step = jit(|network: &Network, state: &AdamState, key: &Key| {
        let [for_points, for_later] = key.fork();
        let points = for_points.uniform([POINTS, 2], DType::F64);
        let (gradient, loss) = grad_and_value(loss).call(network, &points);
        let rate = LEARNING_RATE * (1.0 - state.steps.to_dtype(DType::F64) / STEPS);
        (Adam::new(rate).betas(0.9, 0.99).step(network, &gradient, state), for_later, loss)
    });
    let (mut state, mut losses) = (Adam::new(LEARNING_RATE).init(&network), Vec::new());
    for _ in common::progress_bar(STEPS).wrap_iter(0..STEPS) {
        let loss;
        ((network, state), key, loss) = step.call(&network, &state, &key);
        losses.push(loss);
    }
    (network, Tensor::stack(&losses, 0))
}
// ANCHOR_END: train

fn random_network(key: &Key) -> Network {
    let layer = |key: Key, inputs: usize, outputs: usize| {
        (key.normal([inputs, outputs], DType::F64) / (inputs as f64).sqrt(), Tensor::zeros([outputs], DType::F64))
    };
    let [first, second, last] = key.fork();
    [layer(first, 2, WIDTH), layer(second, WIDTH, WIDTH), layer(last, WIDTH, 1)]
}

fn run(plot: &Path) -> Result<()> {
    let [for_weights, for_points] = Key::new(0).fork();
    let (network, losses) = train(random_network(&for_weights), for_points);
    println!(
        "loss: {:.1e} at first, {:.1e} after {STEPS} steps",
        losses.at(0).item::<f64>(),
        losses.at(-1).item::<f64>()
    );

    let axis = Tensor::linspace(0.0, 1.0, 41);
    let grid = Tensor::stack(&Tensor::meshgrid(&[axis.clone(), axis.clone()]), -1);
    let learned = vmap(vmap(|point: &Tensor| solution(&network, point))).call(&grid);
    let expected = vmap(vmap(exact)).call(&grid);
    let error: f64 = (&learned - &expected).abs().amax().item();
    println!("largest error on a 41 × 41 grid: {error:.1e}, where the solution reaches 1");

    let mut sections = Panel::new("y", "u(x, y)");
    for (row, label, color) in [(20, "x = 0.5", BLUE), (4, "x = 0.1", ORANGE)] {
        sections = sections.line(label, color, &axis, &learned.at(row));
    }
    let sections = sections.dots("exact", GREY, &axis, &expected.at(20)).dots("", GREY, &axis, &expected.at(4));
    let steps = Tensor::linspace(1.0, STEPS as f64, STEPS);
    plot::save(plot, &[sections, Panel::new("step", "log₁₀ loss").line("", BLUE, &steps, &losses.log10())])?;

    ensure!(error < 0.01, "the network is more than 1% from the exact solution");
    Ok(())
}

fn main() -> Result<()> {
    run(&Options::parse().plot)
}

#[test]
fn it_finds_the_exact_solution() -> Result<()> {
    run(&tempfile::tempdir()?.path().join("plot.svg"))
}
