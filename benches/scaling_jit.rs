//! How a compiled function's time and memory grow with its batch, and its compile time with its length.

use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

use gradstack::prelude::*;
use gradstack::random::Key;
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

fn normal(shape: &[usize]) -> Tensor {
    Key::new(1).normal(shape, DType::F64) * 0.3
}

fn milliseconds(runs: usize, f: impl Fn() -> Tensor) -> f64 {
    let once = |_| {
        let start = Instant::now();
        drop(black_box(f()));
        start.elapsed().as_secs_f64() * 1e3
    };
    (0..runs).map(once).fold(f64::INFINITY, f64::min)
}

/// A name, the shape of the smaller batch, and the loss of one example.
type Batched = (&'static str, &'static [usize], fn(&Tensor) -> Tensor);

const BATCHED: [Batched; 4] = [
    ("elementwise formula", &[100_000], |x| (x.sin().exp() + x.erf()).log1p() * x.tanh()),
    ("3 × 3 solve", &[10_000, 3, 3], |a| (a + 3.0 * Tensor::eye(3, DType::F64)).solve(&a.at(0)).sum()),
    ("scan of 100 steps", &[1000, 3], |x| for_loop(100, x, |_, y| (y.roll(1, 0) * x).cos()).sum()),
    ("two layers of width 64", &[1000, 64], |x| {
        let weights = Tensor::linspace(-0.1, 0.1, 64 * 64).reshape([64, 64]);
        x.matmul(&weights).tanh().matmul(&weights).logsumexp()
    }),
];

/// Prints milliseconds and the peak of the heap in bytes.
fn run_batch((_, shape, loss): Batched, factor: usize) {
    let (xs, f) = (normal(&[&[shape[0] * factor], &shape[1..]].concat()), jit(vmap(grad(loss))));
    HEAP.reset_peak_usage();
    println!("{} {}", milliseconds(50, || f.call(&xs)), HEAP.peak_usage());
}

/// Each run gets a process of its own, so that it cannot reuse another's pooled buffers.
fn batches() -> std::io::Result<()> {
    println!("| `jit(vmap(grad(f)))` | batch | ms | times 10, ms | ratio | memory ratio |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for (name, shape, _) in BATCHED {
        let measure = |factor: &str| -> std::io::Result<Vec<f64>> {
            let output = Command::new(std::env::current_exe()?).args([name, factor]).output()?;
            Ok(String::from_utf8_lossy(&output.stdout).split_whitespace().flat_map(str::parse).collect())
        };
        let (small, large) = (measure("1")?, measure("10")?);
        let [time, memory] = [0, 1].map(|at| large[at] / small[at]);
        println!("| {name} | {} | {:.2} | {:.2} | {time:.1} | {memory:.1} |", shape[0], small[0], large[0]);
    }
    Ok(())
}

fn compile_times() {
    type Step = fn(&Tensor, usize) -> Tensor;
    let programs: [(&str, &[usize], Step); 4] = [
        ("scalar steps", &[], |x, _| x + 0.01 * x.sin()),
        ("steps on a batch of 3-vectors", &[100, 3], |x, _| x.roll(1, 1).tanh() * x.sum_dim(Keep(1))),
        ("layers", &[32, 32], |x, _| x.matmul(x).softmax(1)),
        ("element writes", &[3000], |x, at| {
            let mut written = x.clone();
            written.view_mut().at(at + 1).add_(x.at(at).sin());
            written
        }),
    ];
    println!("| first call of `jit(grad(f))` | 200, ms | 2,000, ms | ratio |\n| --- | --- | --- | --- |");
    for (name, shape, step) in programs {
        let [short, long] = [200, 2000].map(|count| {
            let (x, f) = (normal(shape), |x: &Tensor| (0..count).fold(x.clone(), |x, at| step(&x, at)).sum());
            milliseconds(3, || jit(grad(f)).call(&x))
        });
        println!("| {name} | {short:.1} | {long:.1} | {:.1} |", long / short);
    }
}

fn main() -> std::io::Result<()> {
    let asked = |word: &str| std::env::args().any(|argument| argument == word);
    if let Some(program) = BATCHED.into_iter().find(|(name, ..)| asked(name)) {
        run_batch(program, if asked("10") { 10 } else { 1 });
    } else if asked("--bench") {
        batches()?;
        println!();
        compile_times();
    }
    Ok(())
}
