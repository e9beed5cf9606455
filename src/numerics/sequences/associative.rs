//! Running totals under any associative operation, in a logarithmic number of rounds.

use crate::control::{cond, scan};
use crate::error::{Caller, OrRaise, require};
use crate::ir::{Combine, Primitive, Size, SliceDim, View};
use crate::tensor::{LIBRARY, Tensor, bind};
use crate::transforms::{Call2, vmap};
use crate::tree::{self, Tree};

/// The running totals along dimension 0 of `xs`: entry i of the result is entries 0 to i, combined in order.
///
/// `combine(earlier, later)` takes two entries, and must be associative, but need not commute. It is mapped over many
/// pairs at once, in about 2 log₂ n rounds, where [`scan`] takes n steps. A dynamic length goes step by step.
///
/// ```
/// use gradstack::{associative_scan, prelude::*};
///
/// // y[i] = a[i] y[i - 1] + b[i], as a chain of maps y -> a y + b.
/// let (a, b) = (tensor![0.5, 0.5, 0.5], tensor![4.0, 2.0, 1.0]);
/// let (_, y) = associative_scan(&(a, b), |(a1, b1), (a2, b2)| (a2 * a1, a2 * b1 + b2));
/// assert_eq!(y, tensor![4.0, 4.0, 3.0]);
/// ```
///
/// # Panics
/// If the leaves of `xs` have no dimension or differ in length, or if `combine` changes an entry's structure, shapes or
/// dtypes.
#[track_caller]
pub fn associative_scan<X: Tree>(xs: &X, combine: impl Fn(&X, &X) -> X) -> X {
    let _caller = Caller::enter(LIBRARY);
    let leaves = xs.leaves();
    for (at, leaf) in leaves.iter().enumerate() {
        require!(
            leaf.ndim() > 0 && leaf.sizes()[0] == leaves[0].sizes()[0],
            Shape,
            "associative_scan: the leaves must share dimension 0, but the first is {} and `{}` is {}",
            leaves[0].ty(),
            tree::paths(xs)[at],
            leaf.ty()
        );
    }
    let totals = mapped_totals(leaves, &|earlier, later| {
        let [earlier, later] = [earlier, later].map(|entry| tree::with_leaves(xs, entry.iter().cloned()));
        let total = combine(&earlier, &later);
        let same = tree::check_types(&earlier, &total);
        same.map_err(|error| error.within("associative_scan: `combine` must keep the types of an entry")).or_raise();
        total.leaves()
    });
    tree::with_leaves(xs, totals)
}

type Combination<'a> = &'a dyn Fn(&[Tensor], &[Tensor]) -> Vec<Tensor>;

fn mapped_totals(xs: Vec<Tensor>, combine: Combination) -> Vec<Tensor> {
    let pairwise = vmap(|earlier: &Vec<Tensor>, later: &Vec<Tensor>| combine(earlier, later));
    running_totals(xs, &|earlier, later| pairwise.call(&earlier.to_vec(), &later.to_vec()))
}

/// `combine` takes two runs of entries, of one length, and combines them pair by pair.
pub(super) fn running_totals(xs: Vec<Tensor>, combine: Combination) -> Vec<Tensor> {
    // The totals go into copies. Making those first refuses at once a broadcast whose totals do not fit.
    let copied = |x: Tensor| bind(Primitive::Copy(View::Reshape(x.sizes().into())), [x]);
    match xs.first().map_or(Some(0), |x| x.size(0).get()) {
        Some(length) => by_halves(xs.into_iter().map(copied).collect(), length, combine),
        None => step_by_step(&xs, combine),
    }
}

/// The totals of neighbouring pairs give those at odd places, and each of these gives the next.
fn by_halves(xs: Vec<Tensor>, length: usize, combine: Combination) -> Vec<Tensor> {
    if length < 2 {
        return xs;
    }
    let (pairs, followers) = (length / 2, (length - 1) / 2);
    let odd = by_halves(combine(&read(&xs, 0, pairs), &read(&xs, 1, pairs)), pairs, combine);
    if followers == 0 {
        return written(xs, 1, odd);
    }
    let even = combine(&odd.map_leaves(|total| total.narrow(0, 0, followers)), &read(&xs, 2, followers));
    written(written(xs, 1, odd), 2, even)
}

fn every_other(x: &Tensor, start: usize, len: Size) -> View {
    let others = (1..x.ndim()).map(|_| SliceDim::All);
    View::Slice([SliceDim::Range { start: start.into(), len, step: 2 }].into_iter().chain(others).collect())
}

fn read(xs: &[Tensor], start: usize, len: usize) -> Vec<Tensor> {
    xs.iter().map(|x| bind(Primitive::View(every_other(x, start, len.into())), [x.clone()])).collect()
}

fn written(xs: Vec<Tensor>, start: usize, values: Vec<Tensor>) -> Vec<Tensor> {
    let write = |(x, value): (Tensor, Tensor)| {
        let path = vec![every_other(&x, start, value.size(0))];
        bind(Primitive::Update { path, combine: Combine::Set, in_place: false }, [x, value])
    };
    xs.into_iter().zip(values).map(write).collect()
}

fn step_by_step(xs: &[Tensor], combine: Combination) -> Vec<Tensor> {
    let runs_of_one: Vec<_> = xs.iter().map(|x| x.unsqueeze(1)).collect();
    let nothing: Vec<_> = runs_of_one.iter().map(|x| Tensor::zeros(&x.sizes()[1..], x.dtype())).collect();
    let (_, totals) = scan(&(Tensor::scalar(true), nothing), &runs_of_one, |(is_first, total), entry| {
        let total = cond(is_first, || entry.clone(), || combine(total, entry));
        ((Tensor::scalar(false), total.clone()), total)
    });
    totals.map_leaves(|total| total.select(1, 0))
}
