//! Finds the hyperparameters of a Gaussian process by handing gradients to another crate: argmin's L-BFGS.

pub mod common;

use std::f64::consts::TAU;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use argmin::core::{CostFunction, Executor, Gradient, State};
use argmin::solver::linesearch::MoreThuenteLineSearch;
use argmin::solver::quasinewton::LBFGS;
use clap::Parser;
use common::plot::{self, BLUE, ORANGE, Panel};
use gradstack::Triangular;
use gradstack::prelude::*;
use gradstack::random::Key;

/// Recovers the length scale, signal and noise of a Gaussian process from one noisy draw.
#[derive(Parser)]
struct Options {
    /// Where to write the plot
    #[arg(long, default_value = "target/plots/gaussian_process.svg")]
    plot: PathBuf,
}

const POINTS: usize = 150;
const SPAN: f64 = 30.0;

// ANCHOR: model
/// The hyperparameters are logarithms, so that the optimiser needs no bounds.
#[derive(Tree)]
struct Kernel {
    log_length: Tensor,
    log_signal: Tensor,
    log_noise: Tensor,
}

impl Kernel {
    fn new(length: f64, signal: f64, noise: f64) -> Self {
        let [log_length, log_signal, log_noise] = [length, signal, noise].map(|value| Tensor::scalar(value.ln()));
        Self { log_length, log_signal, log_noise }
    }

    /// The covariance of the function's values at each of `a` with those at each of `b`.
    fn covariance(&self, a: &Tensor, b: &Tensor) -> Tensor {
        let distance = (a.unsqueeze(1) - b) / self.log_length.exp();
        (2.0 * &self.log_signal - 0.5 * distance.square()).exp()
    }

    /// The Cholesky factor of the covariance of noisy observations at `x`.
    fn factor(&self, x: &Tensor) -> Tensor {
        let noise = (2.0 * &self.log_noise).exp() * Tensor::eye(x.shape()[0], DType::F64);
        (self.covariance(x, x) + noise).cholesky()
    }
}

/// Minus the logarithm of the marginal likelihood, per observation.
fn loss(kernel: &Kernel, x: &Tensor, y: &Tensor) -> Tensor {
    let factor = kernel.factor(x);
    let whitened = factor.solve_triangular(y, Triangular::lower());
    (0.5 * whitened.square() + factor.diagonal().log()).mean() + 0.5 * TAU.ln()
}
// ANCHOR_END: model

// ANCHOR: argmin
/// A function of a vector that gives its gradient and value, in the form that argmin wants.
struct Objective<F>(F);

impl<F: Func<(Tensor,), Output = (Tensor, Tensor)>> Objective<F> {
    fn evaluate(&self, parameters: &[f64]) -> Result<(Vec<f64>, f64)> {
        let parameters = Tensor::from_vec(parameters.to_vec(), [-1])?;
        // A covariance that is not positive definite reaches argmin as an error, not as a panic.
        let (gradient, value) = catch(|| self.0.call(&parameters))?;
        Ok((gradient.to_vec(), value.item()))
    }
}

impl<F: Func<(Tensor,), Output = (Tensor, Tensor)>> CostFunction for Objective<F> {
    type Param = Vec<f64>;
    type Output = f64;

    fn cost(&self, parameters: &Vec<f64>) -> Result<f64> {
        Ok(self.evaluate(parameters)?.1)
    }
}

impl<F: Func<(Tensor,), Output = (Tensor, Tensor)>> Gradient for Objective<F> {
    type Param = Vec<f64>;
    type Gradient = Vec<f64>;

    fn gradient(&self, parameters: &Vec<f64>) -> Result<Vec<f64>> {
        Ok(self.evaluate(parameters)?.0)
    }
}

/// Minimises a function of any tree, which argmin sees as one flat vector.
fn minimise<T: Tree>(f: impl Fn(&T) -> Tensor, start: &T) -> Result<T> {
    let objective = Objective(jit(grad_and_value(|flat: &Tensor| f(&start.unravel(flat)))));
    let solver = LBFGS::new(MoreThuenteLineSearch::new(), 10).with_tolerance_grad(1e-6)?;
    let executor = Executor::new(objective, solver);
    let state = executor.configure(|state| state.param(start.ravel().to_vec()).max_iters(100)).run()?.state;
    println!("L-BFGS: {} after {} iterations", state.get_termination_status(), state.get_iter());
    let best = state.best_param.context("L-BFGS found no point")?;
    Ok(start.unravel(&Tensor::from_vec(best, [-1])?))
}
// ANCHOR_END: argmin

/// The mean and standard deviation of the function at the points `at`, given the observations.
fn predict(kernel: &Kernel, x: &Tensor, y: &Tensor, at: &Tensor) -> (Tensor, Tensor) {
    let factor = kernel.factor(x);
    let cross = factor.solve_triangular(&kernel.covariance(x, at), Triangular::lower());
    let mean = factor.solve_triangular(y, Triangular::lower()).matmul(&cross);
    (mean, ((2.0 * &kernel.log_signal).exp() - cross.square().sum_dim(0)).sqrt())
}

fn run(plot: &Path) -> Result<()> {
    let [for_x, for_y] = Key::new(0).fork();
    let truth = Kernel::new(1.2, 1.5, 0.3);
    let x = SPAN * for_x.uniform([POINTS], DType::F64);
    let y = truth.factor(&x).matmul(&for_y.normal([POINTS], DType::F64));

    // ANCHOR: fit
    let kernel = minimise(|kernel| loss(kernel, &x, &y), &Kernel::new(3.0, 1.0, 1.0))?;

    // The covariance of the estimates is the inverse of the Hessian of the total loss.
    let total = |flat: &Tensor| loss(&kernel.unravel(flat), &x, &y) * POINTS;
    let errors = hessian(total).call(&kernel.ravel()).inv().diagonal().sqrt();
    // ANCHOR_END: fit

    let (found, truth) = (kernel.ravel(), truth.ravel());
    for (i, name) in ["length", "signal", "noise"].iter().enumerate() {
        let (value, percent) = (found.at(i).exp(), 100.0 * errors.at(i));
        println!("{name:>6} = {value:.3} ± {percent:2.0}%   (truth {:.1})", truth.at(i).exp());
    }
    let at = Tensor::linspace(0.0, SPAN + 4.0, 300);
    let (mean, deviation) = predict(&kernel, &x, &y, &at);
    let band = [-2.0, 2.0].map(|multiple| &mean + multiple * &deviation);
    let panel = Panel::new("x", "y").band("± 2 deviations", ORANGE, &at, &band).dots("data", BLUE, &x, &y);
    plot::save(plot, &[panel.line("mean", ORANGE, &at, &mean)])?;

    let slope: f64 = grad(total).call(&found).norm().item();
    ensure!(slope < 1e-3, "this is no minimum: the gradient has the norm {slope:.1e}");
    let worst: f64 = ((found - truth) / errors).abs().amax().item();
    ensure!(worst < 4.0, "a hyperparameter is {worst:.1} standard errors from the truth");
    Ok(())
}

fn main() -> Result<()> {
    run(&Options::parse().plot)
}

#[test]
fn it_recovers_the_hyperparameters() -> Result<()> {
    run(&tempfile::tempdir()?.path().join("plot.svg"))
}
