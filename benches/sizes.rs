//! Looks for cliffs in compiled code: how the time grows with each size from 1 to 64, and what a step of a scalar
//! loop, a callback and a NaN cost.

use std::hint::black_box;
use std::time::{Duration, Instant};

use gradstack::random::Key;
use gradstack::{callback, prelude::*};

const MAX_SIZE: usize = 64;
const BATCH: usize = 256;
/// A sweep is repeated whole, so that a slow spell of the machine does not pass for a cliff.
const ROUNDS: usize = 4;

fn normal(shape: &[usize]) -> Tensor {
    Key::new(1).normal(shape, DType::F64) * 0.3
}

/// The least time of a call, in microseconds.
fn microseconds(f: impl Fn() -> Tensor) -> f64 {
    let (start, mut least, mut runs) = (Instant::now(), Duration::MAX, 0);
    while runs < 5 || start.elapsed() < Duration::from_millis(60) {
        let before = Instant::now();
        drop(black_box(f()));
        (least, runs) = (least.min(before.elapsed()), runs + 1);
    }
    least.as_secs_f64() * 1e6
}

fn solve(n: usize) -> f64 {
    let (a, b) = (normal(&[BATCH, n, n]) + 3.0 * Tensor::eye(n, DType::F64), normal(&[BATCH, n]));
    let f = jit(vmap(Tensor::solve));
    microseconds(|| f.call(&a, &b))
}

/// The forward algorithm of a hidden Markov model.
fn recurrence(n: usize) -> f64 {
    let (transition, evidence) = (normal(&[n, n]), normal(&[32, 50, n]));
    let forward = |transition: &Tensor, evidence: &Tensor| {
        scan(&evidence.at(0), evidence, |alpha, seen| ((alpha.unsqueeze(1) + transition).logsumexp_dim(0) + seen, ())).0
    };
    let f = jit(vmap(forward).in_dims((None, 0)));
    microseconds(|| f.call(&transition, &evidence))
}

fn reduction(n: usize) -> f64 {
    let (x, f) = (normal(&[16 * BATCH, n]), jit(|x: &Tensor| x.logsumexp_dim(1)));
    microseconds(|| f.call(&x))
}

/// A step is the ratio of the times at two sizes in a row, over that of their arithmetic.
fn sweeps() {
    type Sweep = (&'static str, fn(usize) -> f64, i32);
    let sweeps: [Sweep; 3] = [("batched solve", solve, 3), ("recurrence", recurrence, 2), ("reduction", reduction, 1)];
    println!(
        "| sweep | 1, µs | 8 | 16 | 32 | 64 | steepest step | to size |\n| --- | --- | --- | --- | --- | --- | --- | --- |"
    );
    for (name, time, power) in sweeps {
        let mut times = [f64::INFINITY; MAX_SIZE];
        for n in (0..ROUNDS).flat_map(|_| 1..=MAX_SIZE) {
            times[n - 1] = times[n - 1].min(time(n));
        }
        let step = |n: usize| times[n - 1] / times[n - 2] / (n as f64 / (n - 1) as f64).powi(power);
        let steepest = (2..=MAX_SIZE).max_by(|&a, &b| step(a).total_cmp(&step(b))).unwrap_or(2);
        let shown = [1, 8, 16, 32, 64].map(|n| format!("{:.1}", times[n - 1])).join(" | ");
        println!("| {name} | {shown} | {:.2} | {steepest} |", step(steepest));
        eprintln!("{name}: {times:.0?}");
    }
}

fn costs() {
    const STEPS: usize = 100_000;
    let count = |x: &Tensor| {
        let start = (Tensor::scalar(0_i64), x.clone());
        while_loop(&start, |(i, _)| i.lt(STEPS), |(i, y)| (i + 1, y * 0.5 + x)).1
    };
    let (x, f) = (Tensor::scalar(1.0), jit(count));
    println!("\nA step of a scalar `while_loop`: {:.1} ns", microseconds(|| f.call(&x)) * 1e3 / STEPS as f64);

    let loss = |a: &Tensor| (a + 3.0 * Tensor::eye(3, DType::F64)).solve(&a.at(0)).tanh().sum();
    let slopes = |a: &Tensor| vmap(grad(loss)).call(a);
    let watched = |a: &Tensor| {
        callback(&a.at(0), &(), |_| Ok(()));
        slopes(a)
    };
    let (clean, plain, watched) = (normal(&[20_000, 3, 3]), jit(slopes), jit(watched));
    let mut spoiled = clean.clone();
    spoiled.slice_mut(s![10_000, 1, 1]).assign(f64::NAN);
    let usual = microseconds(|| plain.call(&clean));
    println!("With a callback: {:.2} times the time", microseconds(|| watched.call(&clean)) / usual);
    println!("With one NaN: {:.2} times the time", microseconds(|| plain.call(&spoiled)) / usual);
}

fn main() {
    if std::env::args().any(|argument| argument == "--bench") {
        sweeps();
        costs();
    }
}
