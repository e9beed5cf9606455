//! What a sparse Jacobian costs beside its function, and how the time to find its pattern grows.

use std::hint::black_box;
use std::time::{Duration, Instant};

use gradstack::random::Key;
use gradstack::{prelude::*, sparse_jacobian};

const SIDE: usize = 300;
/// A grid with ten times the points.
const LARGE_SIDE: usize = 949;

fn laplace(u: &Tensor) -> Tensor {
    let padded = u.pad([1, 1, 1, 1], 0.0);
    let across = padded.slice(s![1..-1, 2..]) + padded.slice(s![1..-1, ..-2]);
    padded.slice(s![2.., 1..-1]) + padded.slice(s![..-2, 1..-1]) + across - 4.0 * u
}

fn bratu(u: &Tensor) -> Tensor {
    laplace(u) + 1e-4 * u.exp()
}

fn allen_cahn(u: &Tensor) -> Tensor {
    laplace(u) + u - u.pow(3)
}

fn porous_medium(u: &Tensor) -> Tensor {
    laplace(&u.square())
}

/// The least time of a call, in milliseconds.
fn milliseconds<T>(f: impl Fn() -> T) -> f64 {
    let (start, mut least, mut runs) = (Instant::now(), Duration::MAX, 0);
    while runs < 3 || start.elapsed() < Duration::from_millis(500) {
        let before = Instant::now();
        drop(black_box(f()));
        (least, runs) = (least.min(before.elapsed()), runs + 1);
    }
    least.as_secs_f64() * 1e3
}

fn report(name: &str, f: fn(&Tensor) -> Tensor) {
    let u = Key::new(1).normal([SIDE, SIDE], DType::F64);
    let (compiled, jacobian) = (jit(f), jit(sparse_jacobian(f)));
    let (value, slopes) = (milliseconds(|| compiled.call(&u)), milliseconds(|| jacobian.call(&u)));
    let products = |side| sparse_jacobian(f).products(&(Tensor::fake([side, side], DType::F64),));
    let [small, large] = [SIDE, LARGE_SIDE].map(|side| milliseconds(|| products(side)));
    println!(
        "| {name} | {} | {value:.3} | {slopes:.3} | {:.1} | {small:.0} | {:.1} |",
        products(SIDE),
        slopes / value,
        large / small
    );
}

fn main() {
    if std::env::args().any(|argument| argument == "--bench") {
        println!(
            "| stencil | products | function, ms | Jacobian, ms | ratio | pattern, ms | at 10 × the grid, ratio |"
        );
        println!("| --- | --- | --- | --- | --- | --- | --- |");
        report("Δu + λ exp u", bratu);
        report("Δu + u − u³", allen_cahn);
        report("Δ(u²)", porous_medium);
    }
}
