//! Fits the rates of an ODE by differentiating through an adaptive solver, from many starts at once.

pub mod common;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Parser;
use common::plot::{self, BLUE, GREY, ORANGE, Panel};
use gradstack::prelude::*;
use gradstack::random::Key;

/// Fits the Lotka–Volterra equations to noisy counts of prey and predators.
#[derive(Parser)]
struct Options {
    /// Where to write the plot
    #[arg(long, default_value = "target/plots/ode_fit.svg")]
    plot: PathBuf,
}

const STARTS: usize = 32;
const ITERATIONS: usize = 25;
const DURATION: f64 = 12.0;
const NOISE: f64 = 0.05;
const TOLERANCE: f64 = 1e-6;
const MIN_STEP: f64 = 1e-6;

/// The Dormand–Prince pair. Each row weighs the slopes so far; the last gives the fifth-order solution.
const STAGES: [&[f64]; 6] = [
    &[1.0 / 5.0],
    &[3.0 / 40.0, 9.0 / 40.0],
    &[44.0 / 45.0, -56.0 / 15.0, 32.0 / 9.0],
    &[19372.0 / 6561.0, -25360.0 / 2187.0, 64448.0 / 6561.0, -212.0 / 729.0],
    &[9017.0 / 3168.0, -355.0 / 33.0, 46732.0 / 5247.0, 49.0 / 176.0, -5103.0 / 18656.0],
    &[35.0 / 384.0, 0.0, 500.0 / 1113.0, 125.0 / 192.0, -2187.0 / 6784.0, 11.0 / 84.0],
];
/// The fifth-order solution minus the fourth-order one.
const ERROR: [f64; 7] =
    [71.0 / 57600.0, 0.0, -71.0 / 16695.0, 71.0 / 1920.0, -17253.0 / 339200.0, 22.0 / 525.0, -1.0 / 40.0];

/// One step of length `h` along dy/dt = `field(y)`, and an estimate of its error.
fn dormand_prince(field: impl Fn(&Tensor) -> Tensor, y: &Tensor, h: &Tensor) -> (Tensor, Tensor) {
    let change = |weights: &[f64], slopes: &[Tensor]| {
        h * weights.iter().zip(slopes).fold(y.zeros_like(), |sum, (&weight, slope)| sum + weight * slope)
    };
    let mut slopes = vec![field(y)];
    for weights in STAGES {
        slopes.push(field(&(y + change(weights, &slopes))));
    }
    (y + change(STAGES[5], &slopes), change(&ERROR, &slopes))
}

// ANCHOR: solve
#[derive(Tree)]
struct State {
    t: Tensor,
    y: Tensor,
    /// The length of the next step to try.
    h: Tensor,
}

/// The solution at each of the ascending `times`, from `initial` at time 0. It is NaN where the solver gave up.
fn solve(field: impl Fn(&Tensor) -> Tensor, initial: &Tensor, times: &Tensor) -> Tensor {
    let attempt = |State { t, y, h }: &State, end: &Tensor| {
        let length = h.minimum(end - t);
        let (next, error) = dormand_prince(&field, y, &length);
        // The lengths of the steps are a choice of the solver, not a part of the solution.
        let error = (error / (TOLERANCE * (1.0 + y.abs()))).detach().norm();
        let is_accurate = error.le(1.0);
        let proposed = &length * (0.9 * error.pow(-0.2)).clamp(0.2, 5.0);
        State {
            t: is_accurate.if_else((t + h).minimum(end), t),
            y: is_accurate.if_else(next, y),
            // A step that was cut short to end on time says nothing against a longer one.
            h: (is_accurate & length.lt(h)).if_else(h, proposed),
        }
    };
    let start = State { t: Tensor::scalar(0.0), y: initial.clone(), h: Tensor::scalar(0.1) };
    let (_, solution) = scan(&start, times, |state, end| {
        let state = while_loop(state, |state| state.t.lt(end) & state.h.gt(MIN_STEP), |state| attempt(state, end));
        let y = state.t.lt(end).if_else(f64::NAN, &state.y);
        (state, y)
    });
    solution
}
// ANCHOR_END: solve

// ANCHOR: model
/// The logarithms of the numbers of prey and predators, a row for each time. Both start at 1.
fn log_populations(log_rates: &Tensor, times: &Tensor) -> Tensor {
    let [birth, predation, death, growth] = [0, 1, 2, 3].map(|i| log_rates.at(i).exp());
    let field = |logs: &Tensor| {
        let [prey, predators] = [0, 1].map(|i| logs.at(i).exp());
        Tensor::stack(&[&birth - &predation * predators, &growth * prey - &death], 0)
    };
    solve(field, &tensor![0.0, 0.0], times)
}
// ANCHOR_END: model

// ANCHOR: fit
#[derive(Tree)]
struct Guess {
    log_rates: Tensor,
    damping: Tensor,
    cost: Tensor,
}

/// One step of Levenberg–Marquardt for one start. It branches with `if_else`, so that it can be mapped.
fn improve(residuals: impl Fn(&Tensor) -> Tensor, guess: &Guess) -> Guess {
    let with_value = |log_rates: &Tensor| {
        let r = residuals(log_rates);
        (r.clone(), Aux(r))
    };
    let (j, r) = jacfwd(with_value).call(&guess.log_rates);
    let curvature = j.t().matmul(&j) + &guess.damping * Tensor::eye(4, DType::F64);
    let step = curvature.solve(&j.t().matmul(&r));
    // A short step keeps the rates away from where the equations are stiff.
    let trial = &guess.log_rates - &step / step.norm().maximum(1.0);
    let (before, after) = (r.norm_squared(), residuals(&trial).norm_squared());
    let is_better = after.lt(&before);
    Guess {
        log_rates: is_better.if_else(trial, &guess.log_rates),
        damping: &guess.damping * is_better.if_else(0.2, 5.0),
        cost: is_better.if_else(after, before),
    }
}

/// Improves all the `starts`, which are rows, at once.
fn fit(starts: &Tensor, times: &Tensor, observed: &Tensor) -> Guess {
    let residuals = |log_rates: &Tensor| ((log_populations(log_rates, times) - observed) / NOISE).reshape([-1]);
    let improve_all = jit(vmap(|guess: &Guess| improve(residuals, guess)));
    let (damping, cost) = (Tensor::full([STARTS], 1e3), Tensor::full([STARTS], f64::INFINITY));
    let first = Guess { log_rates: starts.clone(), damping, cost };
    common::progress_bar(ITERATIONS).wrap_iter(0..ITERATIONS).fold(first, |guesses, _| improve_all.call(&guesses))
}
// ANCHOR_END: fit

fn draw(path: &Path, times: &Tensor, observed: &Tensor, best: &Tensor, costs: &Tensor) -> Result<()> {
    let dense = Tensor::linspace(0.0, DURATION, 200);
    let fitted = log_populations(best, &dense).exp();
    let mut populations = Panel::new("time", "population");
    for (i, (name, color)) in [("prey", BLUE), ("predators", ORANGE)].into_iter().enumerate() {
        populations = populations.line(name, color, &dense, &fitted.select(1, i));
        populations = populations.dots("", color, times, &observed.select(1, i).exp());
    }
    let ranks = Tensor::linspace(1.0, STARTS as f64, STARTS);
    let starts = Panel::new("start, by rank", "log₁₀ χ²").dots("", GREY, &ranks, &costs.sort(0, false).0.log10());
    plot::save(path, &[populations, starts])
}

fn run(plot: &Path) -> Result<()> {
    let [for_noise, for_starts] = Key::new(0).fork();
    let truth = tensor![1.1, 0.5, 0.9, 0.3];
    let times = Tensor::linspace(0.5, DURATION, 24);
    let observed = log_populations(&truth.log(), &times) + NOISE * for_noise.normal([24, 2], DType::F64);

    let guesses = fit(&(0.7 * for_starts.normal([STARTS, 4], DType::F64)), &times, &observed);
    let best = guesses.log_rates.at(guesses.cost.argmin());
    let lowest = guesses.cost.amin();
    let successes = guesses.cost.lt(&lowest + 0.01).sum();
    println!("{successes} of {STARTS} starts reached the lowest χ², {lowest:.1}, for 48 observations");
    println!("fitted rates: {:.3}\n  true rates: {truth:.3}", best.exp());
    draw(plot, &times, &observed, &best, &guesses.cost)?;

    let error: f64 = (best.exp() / truth - 1.0).abs().amax().item();
    ensure!(error < 0.05, "a rate is off by {:.0}%", 100.0 * error);
    Ok(())
}

fn main() -> Result<()> {
    run(&Options::parse().plot)
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;

    #[test]
    fn it_recovers_the_rates() -> Result<()> {
        run(&tempfile::tempdir()?.path().join("plot.svg"))
    }

    // ANCHOR: both_modes
    #[test]
    fn the_solver_and_its_derivatives_match_a_closed_form() {
        let (rate, times) = (Tensor::scalar(1.5), tensor![0.0, 1.0, 4.0]);
        let decay = |rate: &Tensor| solve(|y| -rate * y.square(), &Tensor::scalar(1.0), &times);
        let exact = 1.0 / (1.0 + &rate * &times);
        let slope = -&times * exact.square();
        assert_abs_diff_eq!(decay(&rate), exact, epsilon = 1e-5);
        assert_abs_diff_eq!(jacfwd(decay).call(&rate), slope, epsilon = 1e-5);
        assert_abs_diff_eq!(jacrev(decay).call(&rate), slope, epsilon = 1e-5);
    }
    // ANCHOR_END: both_modes

    #[test]
    fn the_solver_gives_up_at_a_pole() {
        let solution = solve(Tensor::square, &Tensor::scalar(1.0), &tensor![0.5, 2.0]);
        assert_eq!(solution.isnan(), tensor![false, true]);
    }
}
