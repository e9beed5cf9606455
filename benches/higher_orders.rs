//! Times compiled `taylor` and `laplacian` through networks, for `peers/higher_orders.py` to put beside JAX.
//!
//! A line has a workload, a dtype, the least time of a call in milliseconds, and the norm of the result.

use std::hint::black_box;
use std::time::{Duration, Instant};

use gradstack::{laplacian, prelude::*, taylor};

const INPUTS: usize = 48;
const WIDTH: usize = 128;
const BATCH: usize = 256;
const ORDER: usize = 8;

/// The weight and bias of each layer.
type Network = Vec<(Tensor, Tensor)>;

/// Numbers without a pattern, which the peer can make too.
fn numbers(shape: &[usize], seed: usize, dtype: DType) -> Tensor {
    let places = Tensor::arange(0..shape.iter().product::<usize>() as i64).to_dtype(DType::F64);
    (0.37 * places.square() + seed).sin().reshape(shape).to_dtype(dtype)
}

fn network(widths: &[usize], dtype: DType) -> Network {
    let layer = |(at, pair): (usize, &[usize])| {
        (numbers(pair, at, dtype) * (2.0 / pair[0] as f64).sqrt(), 0.1 * numbers(&pair[1..], at, dtype))
    };
    widths.windows(2).enumerate().map(layer).collect()
}

fn layers(network: &[(Tensor, Tensor)], x: &Tensor) -> Tensor {
    network.iter().fold(x.clone(), |x, (weight, bias)| (x.matmul(weight) + bias).tanh())
}

fn perceptron(x: &Tensor, network: &Network) -> Tensor {
    layers(network, x).sum()
}

/// The inputs are 16 points in space. Each goes through all layers but the last by itself.
fn particles(x: &Tensor, network: &Network) -> Tensor {
    let (own, joint) = network.split_at(network.len() - 1);
    layers(joint, &layers(own, &x.reshape([-1, 3])).mean_dim(0)).sum()
}

fn report(name: &str, dtype: DType, f: &dyn Fn() -> Tensor) {
    let norm: f64 = f().to_dtype(DType::F64).norm().item();
    let (start, mut least, mut runs) = (Instant::now(), Duration::MAX, 0);
    while runs < 5 || start.elapsed() < Duration::from_millis(500) {
        let before = Instant::now();
        drop(black_box(f()));
        (least, runs) = (least.min(before.elapsed()), runs + 1);
    }
    println!("{name} {dtype} {:.4} {norm:e}", least.as_secs_f64() * 1e3);
}

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    for dtype in [DType::F32, DType::F64] {
        let xs = numbers(&[BATCH, INPUTS], 10, dtype);
        let dense = network(&[INPUTS, WIDTH, WIDTH, WIDTH, 1], dtype);

        let series: Vec<_> = (0..ORDER).map(|at| numbers(&[BATCH, INPUTS], 11 + at, dtype)).collect();
        let expand = jit(|xs: &Tensor, series: &Vec<Tensor>, network: &Network| {
            Tensor::stack(&taylor(|xs: &Tensor| layers(network, xs), xs, series).1, 0)
        });
        report("taylor", dtype, &|| expand.call(&xs, &series, &dense));

        let curvatures = jit(vmap(laplacian(perceptron)).in_dims((0, None)));
        report("laplacian", dtype, &|| curvatures.call(&xs, &dense));

        let shared = network(&[3, WIDTH / 2, WIDTH / 2, WIDTH / 2, WIDTH / 2], dtype);
        let sparse = jit(vmap(laplacian(particles)).in_dims((0, None)));
        report("laplacian_particles", dtype, &|| sparse.call(&xs, &shared));
    }
}
