//! Two ranks of one thread against one such rank on the heat equation, and each collective against its bare MPI call.
//!
//! It starts `mpirun` itself, and needs two idle cores. The rivals take turns, and each time is a median.

#[path = "../examples/common/mod.rs"]
mod common;
#[path = "../examples/heat/model.rs"]
mod model;
#[path = "../tests/launch/mpirun.rs"]
#[expect(dead_code, reason = "a timed rank does not yield")]
mod mpirun;

use std::hint::black_box;
use std::time::Instant;

use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack_mpi::Communicator;
use gradstack_mpi::mpi::collective::SystemOperation;
use gradstack_mpi::mpi::point_to_point::send_receive_into;
use gradstack_mpi::mpi::topology::SimpleCommunicator;
use gradstack_mpi::mpi::traits::{Communicator as _, CommunicatorCollectives as _, Root};
use model::{Strip, with_halo};

const MEGABYTE: usize = (1 << 20) / size_of::<f64>();

/// The median seconds of each rival on the slower rank, over some rounds in which each runs `repeats` times.
fn race<const N: usize>(rounds: usize, repeats: usize, mut rivals: [&mut dyn FnMut(); N]) -> [f64; N] {
    let (world, mut times) = (SimpleCommunicator::world(), [const { Vec::new() }; N]);
    for _ in 0..rounds {
        for (rival, times) in rivals.iter_mut().zip(&mut times) {
            world.barrier();
            let start = Instant::now();
            (0..repeats).for_each(|_| rival());
            let (own, mut slower) = (start.elapsed().as_secs_f64() / repeats as f64, 0.0);
            world.all_reduce_into(&own, &mut slower, SystemOperation::max());
            times.push(slower);
        }
    }
    times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[rounds / 2]
    })
}

fn print(world: Communicator, line: &str) {
    if world.rank() == 0 {
        println!("{line}");
    }
}

/// One evaluation of the misfit and its gradient, compiled.
fn heat_on(ranks: Communicator, size: usize, steps: usize) -> impl Fn() {
    let strip = Strip::new(size, common::share(size, ranks), steps);
    let halo = move |u: &Tensor| with_halo(ranks, u);
    let measured = strip.measurements(&halo);
    let guess = 0.1 * &measured;
    let misfit = jit(move |m: &Tensor| strip.misfit(m, &measured, &halo));
    move || drop(black_box(misfit.call(&guess)))
}

fn heat(world: Communicator) {
    print(world, "| Grid | Steps | One rank, ms | Two ranks, ms | Ratio |\n|---|---|---|---|---|");
    let single = world.split(world.rank());
    for (size, steps) in [(64, 200), (256, 200), (512, 100)] {
        let (alone, mut together) =
            ((world.rank() == 0).then(|| heat_on(single, size, steps)), heat_on(world, size, steps));
        let [one, two] =
            race(11, 1, [&mut || alone.iter().for_each(|run| run()), &mut together]).map(|time| time * 1e3);
        print(world, &format!("| {size} × {size} | {steps} | {one:.1} | {two:.1} | {:.2} |", one / two));
    }
}

type Ours = fn(Communicator, &Tensor) -> Tensor;
type Bare = fn(&SimpleCommunicator, &mut [f64], &mut [f64]);

fn bare_roll(world: &SimpleCommunicator, sent: &mut [f64], received: &mut [f64]) {
    let other = world.process_at_rank(1 - world.rank());
    send_receive_into(sent, &other, received, &other);
}

fn collectives(world: Communicator, length: usize) {
    let rivals: [(&str, Ours, Bare); 8] = [
        ("all_sum", |c, x| c.all_sum(x), |c, x, y| c.all_reduce_into(x, y, SystemOperation::sum())),
        ("all_mean", |c, x| c.all_mean(x), |c, x, y| c.all_reduce_into(x, y, SystemOperation::sum())),
        ("all_max", |c, x| c.all_max(x), |c, x, y| c.all_reduce_into(x, y, SystemOperation::max())),
        ("all_gather", |c, x| c.all_gather(x), |c, x, y| c.all_gather_into(x, y)),
        (
            "reduce_scatter",
            |c, x| c.reduce_scatter(x),
            |c, x, y| c.reduce_scatter_block_into(x, y, SystemOperation::sum()),
        ),
        ("broadcast", |c, x| c.broadcast(x, 0), |c, x, _| c.process_at_rank(0).broadcast_into(x)),
        ("all_to_all", |c, x| c.all_to_all(x), |c, x, y| c.all_to_all_into(x, y)),
        ("roll", |c, x| c.roll(x, 1), bare_roll),
    ];
    let header =
        format!("| {} bytes | Bare MPI, µs | Eager, µs | Ratio | `jit`, µs | Ratio |", length * size_of::<f64>());
    print(world, &format!("\n{header}\n|---|---|---|---|---|---|"));
    let (raw, x) = (SimpleCommunicator::world(), Key::new(world.rank() as u64).normal([2, length / 2], DType::F64));
    for (name, ours, bare) in rivals {
        let (mut sent, mut received) = (x.to_vec::<f64>(), ours(world, &x).to_vec::<f64>());
        let compiled = jit(|x: &Tensor| ours(world, x));
        let mut by_mpi = || bare(&raw, &mut sent, &mut received);
        let mut eager = || drop(black_box(ours(world, &x)));
        let mut in_jit = || drop(black_box(compiled.call(&x)));
        let [bare, eager, in_jit] = race(41, 20, [&mut by_mpi, &mut eager, &mut in_jit]).map(|time| time * 1e6);
        let ratios = (eager / bare, in_jit / bare);
        print(
            world,
            &format!("| `{name}` | {bare:.1} | {eager:.1} | {:.2} | {in_jit:.1} | {:.2} |", ratios.0, ratios.1),
        );
    }
}

fn main() {
    if !mpirun::is_a_rank() {
        let status = mpirun::mpirun(2, &["--bind-to", "core"]).env("RAYON_NUM_THREADS", "1").status();
        return assert!(status.expect("mpirun is installed").success());
    }
    gradstack_mpi::run(|world| {
        heat(world);
        collectives(world, MEGABYTE);
        collectives(world, 2);
    });
}
