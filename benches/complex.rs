//! Two gradients through complex numbers, beside `jax.jit`. `peers/complex_jax.py` writes their inputs, JAX's results
//! and its times:
//!
//! ```sh
//! python benches/peers/complex_jax.py target/complex && cargo bench --bench complex -- target/complex
//! ```

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gradstack::num_complex::Complex64;
use gradstack::{io, prelude::*};

const I: Complex64 = Complex64::I;

/// The enstrophy of a periodic 2-D flow after 50 steps from this vorticity: pseudo-spectral, with the two-thirds rule
/// and an integrating factor.
fn enstrophy(vorticity: &Tensor) -> Tensor {
    const STEP: f64 = 0.01;
    const VISCOSITY: f64 = 1e-3;
    let n = vorticity.shape()[0];
    let (kx, ky) = (Tensor::fftfreq(n, 1.0 / n as f64).unsqueeze(1), Tensor::rfftfreq(n, 1.0 / n as f64));
    let k2 = kx.square() + ky.square();
    let (inverse, decay) = (1.0 / k2.maximum(1.0), (-VISCOSITY * STEP * &k2).exp());
    let is_kept = kx.abs().lt(n as f64 / 3.0) & ky.lt(n as f64 / 3.0);
    let field = |spectrum: Tensor| spectrum.irfftn([n, n], ..);
    let step = |_: &Tensor, w: &Tensor| {
        let (dx, dy) = (I * &kx * w, I * &ky * w);
        let advection = field(&dy * &inverse) * field(dx.clone()) - field(dx * &inverse) * field(dy);
        &decay * (w - STEP * is_kept.if_else(advection.rfftn(..), 0.0))
    };
    field(for_loop(50, &vorticity.rfftn(..), step)).square().mean()
}

/// How much of the ground state of an anharmonic oscillator, cut to 8 levels, a pulse fails to move to the next level.
/// The pulse has a row of two quadratures for each slice of time.
fn infidelity(pulse: &Tensor) -> Tensor {
    const STEP: f64 = 0.1;
    let levels = Tensor::arange(0..8).to_dtype(DType::F64);
    let lowering = levels.slice(s![1..]).sqrt().diag_embed_at(1, 0, 1);
    let drift = (-0.15 * &levels * (&levels - 1.0)).diag();
    let (x, y) = (&lowering + lowering.t(), I * (lowering.t() - &lowering));
    let slice = |state: &Tensor, u: &Tensor| {
        let hamiltonian = &drift + u.at(0) * &x + u.at(1) * &y;
        ((-I * STEP * hamiltonian).matrix_exp().matmul(state), ())
    };
    1.0 - scan(&Tensor::eye(8, DType::C128).at(0), pulse, slice).0.at(1).norm_squared()
}

/// The median time of a call, as the script takes it.
fn seconds(f: impl Fn() -> Tensor) -> f64 {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || start.elapsed() < Duration::from_secs(2) {
        let before = Instant::now();
        drop(black_box(f()));
        times.push(before.elapsed());
    }
    times.sort();
    times[times.len() / 2].as_secs_f64()
}

fn compare(folder: &Path, name: &str, f: &dyn Fn(&Tensor) -> Tensor) -> Result<()> {
    let file = io::read_npz(folder.join(name).with_extension("npz")).context("run `complex_jax.py` first")?;
    let (input, expected, theirs) = (&file["input"], &file["gradient"], file["seconds"].item::<f64>());
    let error = ((f(input) - expected).abs().amax() / expected.abs().amax()).item::<f64>();
    ensure!(error <= 1e-9, "{name}: the gradient differs from JAX's by {error:e}");
    let ours = seconds(|| f(input));
    println!("| {name} | {:.1} | {:.1} | {:.2} |", ours * 1e3, theirs * 1e3, theirs / ours);
    Ok(())
}

fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let folder = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let folder = Path::new(folder.as_deref().unwrap_or("target/complex"));
    let (flow, pulses) = (jit(grad(enstrophy)), jit(vmap(grad(infidelity))));
    println!("| workload | gradstack, ms | jax.jit, ms | ratio |\n| --- | --- | --- | --- |");
    compare(folder, "spectral_flow", &|vorticity| flow.call(vorticity))?;
    compare(folder, "quantum_control", &|batch| pulses.call(batch))
}
