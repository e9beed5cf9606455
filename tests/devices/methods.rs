//! Sorts, running sums, Fourier transforms and factorisations, at their edges.

use gradstack::{Triangular, prelude::*};

use crate::{agrees_compiled, draw};

#[track_caller]
fn agrees_on_device(f: impl Fn(&Tensor) -> Vec<Tensor>, x: &Tensor) {
    let plan = agrees_compiled(f, x);
    assert!(!plan.contains("on the host"), "{plan}");
}

#[test]
fn a_sort_is_stable_and_puts_nan_last() {
    let x = (draw([5, 37]) * 2.0).round();
    let x = x.equal(1.0).if_else(f64::NAN, x.equal(2.0).if_else(-0.0, &x));
    let orders =
        |x: &Tensor| vec![x.argsort(1, false), x.argsort(0, true), x.gt(0.0).argsort(1, true), x.topk(3, 1, true).1];
    agrees_on_device(orders, &x);
}

#[test]
fn selections_and_extremes_keep_their_ties_and_nans() {
    let x = (draw([5, 37]) * 2.0).round();
    let ids = Tensor::arange(0..5).remainder(3) - 1;
    let extremes = |x: &Tensor| {
        vec![x.cummax(1).1, x.cummin(0).1, x.median_dim(1), x.segment_max(&ids, 3), x.segment_min(&ids, 3)]
    };
    agrees_on_device(extremes, &x.equal(3.0).if_else(f64::NAN, &x));
    agrees_compiled(|x| vec![x.svdvals(), x.narrow(1, 0, 5).eigvalsh()], &x);
}

#[test]
fn the_last_of_many_writes_to_a_place_wins() {
    let index = (Tensor::arange(0..3000) * 7).remainder(40);
    agrees_on_device(|x| vec![Tensor::zeros([50], DType::F64).scatter(0, &index, x)], &draw([3000]));
}

#[test]
fn running_sums_products_and_their_gradients() {
    let f = |x: &Tensor| {
        let whole = (x * 3.0).to_dtype(DType::I64);
        let slope = grad(|x: &Tensor| (x * 0.1 + 1.0).cumprod(1).sum()).call(x);
        vec![
            x.cumsum(1),
            x.to_dtype(DType::F32).cumsum(0),
            whole.cumsum(1),
            whole.prod_dim(0),
            whole.matmul(&whole.t()),
            slope,
        ]
    };
    agrees_on_device(f, &draw([3, 301]));
}

#[test]
fn a_fourier_transform_takes_any_length() {
    for length in [1, 2, 45, 37] {
        let f = |x: &Tensor| vec![x.rfft(1), x.fft(1).ifft(0), x.rfft(1).square().irfft(length, 1)];
        agrees_on_device(f, &draw([3, length]));
    }
}

#[test]
fn factorisations_keep_the_cpus_answers_for_singular_and_broken_matrices() {
    let a = draw([6, 7, 7]);
    let ordinary = |a: &Tensor| {
        let definite = a.matmul(&a.t()) + Tensor::eye(7, DType::F64);
        vec![a.det(), a.solve(&definite), definite.cholesky(), a.solve_triangular(a, Triangular::upper())]
    };
    agrees_on_device(ordinary, &a);

    let mut odd = a.clone();
    odd.slice_mut(s![1, .., 2]).assign(0.0);
    odd.slice_mut(s![2, 3, 3]).assign(f64::INFINITY);
    let never_fail = |a: &Tensor| {
        let ((factors, rows, info), (sign, logarithm)) = (a.lu_factor_ex(), a.slogdet());
        vec![factors, rows, info, sign, logarithm, a.det()]
    };
    agrees_on_device(never_fail, &odd);
}

#[test]
fn functions_have_the_cpus_values_at_the_edges_of_their_ranges() {
    let x = tensor![0.0, -0.0, 1e-310, -2.5, 0.7, 1e30, -1e300, f64::INFINITY, f64::NAN];
    let f = |x: &Tensor| {
        let one_by_one = |y: Tensor| (0..9).map(move |at| y.at(at));
        let all = [
            x.sin(),
            x.tanh(),
            x.lgamma(),
            x.remainder(-0.3),
            x.pow(&x.flip(0)),
            x.to_dtype(DType::I64),
            x.bessel_j0(),
        ];
        all.into_iter().flat_map(one_by_one).collect()
    };
    agrees_compiled(f, &x);
}
