//! How time grows with a loop of element writes, and memory with the length of a backward pass.

use std::process::Command;
use std::time::Instant;

use gradstack::prelude::*;
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Sets each element from the one before it.
fn recurrence(x: &Tensor, step: fn(Tensor) -> Tensor) -> Tensor {
    let mut y = x.clone();
    for i in 1..x.shape()[0] {
        let next = step(y.at(i - 1)) + y.at(i);
        y.view_mut().at(i).assign(next);
    }
    y.sum()
}

fn element_loops() {
    let halve = |x: &Tensor| recurrence(x, |before| before * 0.5);
    // Backward needs the argument of each sine.
    let saving = |x: &Tensor| recurrence(x, |before| before.sin());
    let loops: [(&str, &dyn Func<(Tensor,), Output = Tensor>); 3] =
        [("plain", &halve), ("under `grad`", &grad(halve)), ("under `grad`, saving an element a step", &grad(saving))];
    println!("| n element reads and writes | n = 10,000, ms | n = 100,000, ms | ratio |\n| --- | --- | --- | --- |");
    for (name, f) in loops {
        let [short, long] = [10_000, 100_000].map(|n| {
            let x = Tensor::linspace(0.0, 1.0, n);
            let once = |_| {
                let start = Instant::now();
                drop(f.call(&x));
                start.elapsed().as_secs_f64() * 1e3
            };
            (0..5).map(once).fold(f64::INFINITY, f64::min)
        });
        println!("| {name} | {short:.1} | {long:.1} | {:.1} |", long / short);
    }
}

fn steps(count: usize, x: &Tensor) -> Tensor {
    (0..count).fold(x.clone(), |x, _| x.sin())
}

/// A wide middle, so that each row of the Jacobian needs much more memory than it ends up taking.
fn wide(x: &Tensor) -> Tensor {
    x.outer(&Tensor::linspace(0.0, 1.0, 256)).sin().sum_dim(1)
}

type Program = fn() -> Tensor;

const PROGRAMS: [(&str, Program); 5] = [
    ("`grad` through 10,000 steps on 4,096 numbers", || grad(|x: &Tensor| steps(10_000, x).sum()).call(&start(4096))),
    ("the same, with `checkpoint` around blocks of 100", || {
        let block = checkpoint(|x: &Tensor| steps(100, x));
        grad(|x: &Tensor| (0..100).fold(x.clone(), |x, _| block.call(&x)).sum()).call(&start(4096))
    }),
    ("`jacrev`, 512 by 512, through 131,072 numbers", || jacrev(wide).call(&start(512))),
    ("the same, with `chunk_size(64)`", || jacrev(wide).chunk_size(64).call(&start(512))),
    ("the same, with `chunk_size(8)`", || jacrev(wide).chunk_size(8).call(&start(512))),
];

fn start(length: usize) -> Tensor {
    Tensor::linspace(0.1, 1.0, length)
}

/// Each program gets a process of its own, so that it cannot reuse another's pooled buffers.
fn peak_memory() -> std::io::Result<()> {
    println!("| program | peak heap, MB |\n| --- | --- |");
    for (name, _) in PROGRAMS {
        assert!(Command::new(std::env::current_exe()?).arg(name).status()?.success());
    }
    Ok(())
}

fn main() -> std::io::Result<()> {
    let asked = |flag: &str| std::env::args().any(|argument| argument == flag);
    if let Some((name, program)) = PROGRAMS.iter().find(|(name, _)| asked(name)) {
        drop(program());
        println!("| {name} | {:.1} |", HEAP.peak_usage() as f64 / 1e6);
    } else if asked("--bench") {
        element_loops();
        println!();
        peak_memory()?;
    }
    Ok(())
}
