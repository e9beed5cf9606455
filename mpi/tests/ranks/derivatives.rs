//! Each collective against the one-process program, which has the ranks as a first dimension.

use gradstack::prelude::*;
use gradstack_mpi::Communicator;

use crate::common::{ENCLOSURES, EVERY_SIZE, Enclosure, Map, assert_close, normal};
use crate::launch::on_ranks;

pub struct Case {
    pub name: &'static str,
    pub on_ranks: fn(Communicator, &Tensor) -> Tensor,
    pub alone: fn(&Tensor) -> Tensor,
}

fn ranks(all: &Tensor) -> usize {
    all.shape()[0]
}

fn for_each_rank(all: &Tensor, result: Tensor) -> Tensor {
    Tensor::stack(&vec![result; ranks(all)], 0)
}

fn shifted(all: &Tensor, offset: isize) -> Tensor {
    let source = |rank: usize| rank.checked_add_signed(-offset).filter(|&source| source < ranks(all));
    let received = (0..ranks(all)).map(|rank| source(rank).map_or_else(|| all.at(0).zeros_like(), |at| all.at(at)));
    Tensor::stack(&received.collect::<Vec<_>>(), 0)
}

fn summed_to_last(all: &Tensor) -> Tensor {
    Tensor::cat(&[all.narrow(0, 1, ranks(all) - 1).zeros_like(), all.sum_dim(Keep(0))], 0)
}

/// Each takes an operand whose first dimension has an entry for each rank.
pub const CASES: [Case; 11] = [
    Case { name: "sum", on_ranks: |c, x| c.all_sum(x), alone: |x| for_each_rank(x, x.sum_dim(0)) },
    Case { name: "mean", on_ranks: |c, x| c.all_mean(x), alone: |x| for_each_rank(x, x.mean_dim(0)) },
    Case { name: "max", on_ranks: |c, x| c.all_max(x), alone: |x| for_each_rank(x, x.amax_dim(0)) },
    Case { name: "gather", on_ranks: |c, x| c.all_gather(x), alone: |x| for_each_rank(x, x.clone()) },
    Case { name: "reduce_scatter", on_ranks: |c, x| c.reduce_scatter(x), alone: |x| x.sum_dim(0) },
    Case { name: "broadcast", on_ranks: |c, x| c.broadcast(x, c.size() - 1), alone: |x| for_each_rank(x, x.at(-1)) },
    Case { name: "sum_to", on_ranks: |c, x| c.sum_to(x, c.size() - 1), alone: summed_to_last },
    Case { name: "all_to_all", on_ranks: |c, x| c.all_to_all(x), alone: |x| x.transpose(0, 1) },
    Case { name: "shift up", on_ranks: |c, x| c.shift(x, 1), alone: |x| shifted(x, 1) },
    Case { name: "shift down", on_ranks: |c, x| c.shift(x, -2), alone: |x| shifted(x, -2) },
    Case { name: "roll", on_ranks: |c, x| c.roll(x, 1), alone: |x| x.roll(1, 0) },
];

/// What is made of a function at `x`, along `v`. The losses are sums, so those of all ranks add up to one process's.
type Derived = fn(Map, &Tensor, &Tensor) -> Tensor;

fn slope(f: Map, x: &Tensor) -> Tensor {
    grad(|x: &Tensor| f(x).sum()).call(x)
}

fn curvature(f: Map, x: &Tensor, v: &Tensor) -> Tensor {
    slope(&|x| slope(f, x) * v, x)
}

pub const UP_TO_SECOND: [(&str, Derived); 5] = [
    ("value", |f, x, _| f(x)),
    ("jvp", |f, x, v| jvp(f, x, v).1),
    ("grad", |f, x, _| slope(f, x)),
    ("jvp of grad", |f, x, v| hvp(|x: &Tensor| f(x).sum(), x, v)),
    ("grad of grad", curvature),
];

pub const FURTHER: [(&str, Derived); 7] = [
    ("jvp of jvp", |f, x, v| jvp(|x: &Tensor| jvp(f, x, v).1, x, v).1),
    ("grad of jvp", |f, x, v| slope(&|x| jvp(f, x, v).1, x)),
    ("third order", |f, x, v| jvp(|x: &Tensor| curvature(f, x, v), x, v).1),
    ("linearize", |f, x, v| {
        let (y, linear) = linearize(f, x);
        y + linear.call(v) * linear.call(x)
    }),
    ("jit of grad", |f, x, _| jit(|x: &Tensor| slope(f, x)).call(x)),
    ("vmap of grad", |f, x, v| {
        vmap(|x: &Tensor| slope(f, x)).call(&Tensor::stack(&[x.clone(), v.clone()], 0)).sum_dim(0)
    }),
    ("vmap of vjp", |f, x, _| {
        let (y, back) = vjp(f, x);
        vmap(&back).call(&Tensor::stack(&[y.cos(), y], 0)).prod_dim(0)
    }),
];

fn compare(ranks: Communicator, case: &Case, (inside, enclose): (&str, Enclosure), all: &[(&str, Derived)]) {
    let (rank, shape) = (ranks.rank(), [ranks.size(), ranks.size(), 2]);
    let (x, v) = (normal(0, &shape), normal(1, &shape));
    let weights = normal(2, (case.alone)(&x).shape());
    let alone = |x: &Tensor| ((case.alone)(&x.sin()) * &weights).exp();
    let together = |x: &Tensor| enclose(&|x| ((case.on_ranks)(ranks, &x.sin()) * weights.at(rank)).exp(), x);
    for (derived, derive) in all {
        let what = format!("{derived} of {} in {inside}", case.name);
        assert_close(&what, &derive(&together, &x.at(rank), &v.at(rank)), &derive(&alone, &x, &v).at(rank));
    }
}

#[test]
fn every_collective_has_the_value_and_derivatives_of_one_process() {
    on_ranks(EVERY_SIZE, |world| {
        for case in &CASES {
            ENCLOSURES.into_iter().for_each(|enclosure| compare(world, case, enclosure, &UP_TO_SECOND));
            compare(world, case, ENCLOSURES[0], &FURTHER);
        }
    });
}

#[test]
fn so_it_has_on_a_part_of_the_ranks() {
    on_ranks(&[3, 4], |world| {
        let part = world.split(world.rank() % 2);
        assert_eq!((part.rank(), part.size()), (world.rank() / 2, (world.size() + 1 - world.rank() % 2) / 2));
        CASES.iter().for_each(|case| compare(part, case, ENCLOSURES[0], &UP_TO_SECOND));
        let across = world.split(world.rank() / 2);
        let total = |x: &Tensor| across.all_sum(&part.all_sum(x));
        if world.size() == 4 {
            assert_eq!(jit(total).call(&tensor![world.rank() as f64]), tensor![6.0]);
        }
    });
}

#[test]
fn ties_share_a_maximum_and_what_is_not_selected_adds_no_nan() {
    on_ranks(&[3], |world| {
        let rank = world.rank();
        let x = tensor![[4.0, 0.0, f64::INFINITY], [4.0, 1.0, 1.0], [0.0, 0.0, 9.0]];
        let together = |x: &Tensor| world.all_max(&x.sqrt());
        let alone = |x: &Tensor| for_each_rank(x, x.sqrt().amax_dim(0));
        assert_eq!(slope(&together, &x.at(rank)), slope(&alone, &x).at(rank));
        assert_eq!(jvp(together, &x.at(rank), &tensor![1.0, 1.0, 1.0]).1, jvp(alone, &x, &x.ones_like()).1.at(rank));

        for holder in 0..3 {
            let maximum = world.all_max(&tensor![if rank == holder { f64::NAN } else { 1.0 }, rank as f64]);
            assert_eq!((maximum.isnan(), maximum.at(1)), (tensor![true, false], Tensor::scalar(2.0)));
        }

        // Each rank masks the NaN that it is sent. The last one's entries go nowhere.
        let masked = |x: &Tensor| {
            let roots = world.shift(&x.sqrt(), 1) + world.all_sum(&x.sqrt());
            tensor![true, false].if_else(roots, 0.0)
        };
        let (x, expected) = (tensor![4.0, -1.0], tensor![[1.0, 1.0, 0.75][rank], 0.0]);
        for (inside, enclose) in ENCLOSURES {
            let gradient = |x: &Tensor| slope(&|x| enclose(&masked, x), x);
            assert_close(inside, &gradient(&x), &expected);
            assert_close(inside, &jit(gradient).call(&x), &expected);
        }
    });
}

/// It is long enough to be compiled even when it is eager, and stops when all ranks have converged.
#[test]
fn a_loop_may_run_until_all_ranks_are_done() {
    on_ranks(&[2], |world| {
        let relax = |x: &Tensor, neighbour: Map, largest: Map| {
            let step = |y: &Tensor| 0.5 * y + 0.4 * neighbour(y).sin();
            let last = while_loop(x, |y| largest(&y.abs()).gt(1e-4), step);
            for_loop(70, &(1e4 * last), |_, y| 1.1 * step(y))
        };
        let together = |x: &Tensor| relax(x, &|y| world.roll(y, 1), &|y| world.all_max(&y.amax()));
        let alone = |x: &Tensor| relax(x, &|y| y.roll(1, 0), &Tensor::amax);
        let (x, v, rank) = (normal(0, &[2, 3]).abs(), normal(1, &[2, 3]), world.rank());
        for (derived, derive) in &UP_TO_SECOND[..4] {
            assert_close(derived, &derive(&together, &x.at(rank), &v.at(rank)), &derive(&alone, &x, &v).at(rank));
        }
        // Each direction moves the same entry of every rank.
        let columns = jacfwd(alone).call(&x).sum_dim(2).at(rank);
        assert_close("jacfwd", &jacfwd(together).call(&x.at(rank)), &columns);
    });
}
