//! Implicit derivatives by sparse factors.

use gradstack::implicit::{self, Sparse};
use gradstack::{ErrorKind, prelude::*, sparse_jacobian};

use crate::common::{assert_close, assert_raises};

/// A flow along a ring whose connectivity is data. Its slope is not symmetric.
fn balance(before: &Tensor, u: &Tensor, a: &Tensor) -> Tensor {
    u.pow(3) + 3.0 * u - (u * a).index_select(0, before).sin() - a
}

fn newton(before: &Tensor, a: &Tensor) -> Tensor {
    let residual = |u: &Tensor| balance(before, u, a);
    for_loop(8, a, |_, u| u - sparse_jacobian(residual).call(u).solve(&residual(u)))
}

#[test]
fn it_has_the_derivatives_of_the_dense_solver() {
    let before = Tensor::arange(0..5).roll(1, 0);
    let (residual, solver) = (|u: &Tensor, a: &Tensor| balance(&before, u, a), |a: &Tensor| newton(&before, a));
    let sparse = |a: &Tensor| Sparse::default().root(a, residual, solver).square().sum();
    let dense = |a: &Tensor| implicit::root(a, residual, solver).square().sum();
    let a = Tensor::linspace(0.1, 1.0, 10).reshape([2, 5]);
    assert_close(&jit(vmap(grad(sparse))).call(&a), &vmap(grad(dense)).call(&a));
    let expected = hessian(dense).call(&a.at(0));
    assert_close(&hessian(sparse).call(&a.at(0)), &expected);
    assert_close(&jacrev(jacrev(sparse)).call(&a.at(0)), &expected);
    assert_close(&jacrev(jacfwd(sparse)).call(&a.at(0)), &expected);

    let leaky = |a: &Tensor| Sparse::default().solve(|x: &Tensor| 2.0 * x - a * x.roll(1, 0), &a.sin());
    let by_matrix = |a: &Tensor| jacfwd(|x: &Tensor| 2.0 * x - a * x.roll(1, 0)).call(a).solve(&a.sin());
    assert_close(&jacrev(leaky).call(&a.at(0)), &jacrev(by_matrix).call(&a.at(0)));
}

#[test]
fn compiled_code_still_sees_through_captured_indices() {
    // A dense pattern of this size would be refused.
    let before = Tensor::arange(0..20_000).roll(1, 0);
    let solution =
        |a: &Tensor| Sparse::default().root(a, |u: &Tensor, a| balance(&before, u, a), |a| newton(&before, a));
    let slopes = jit(grad(|a: &Tensor| solution(a).sum())).call(&Tensor::zeros([20_000], DType::F64));
    assert_close(&slopes, &Tensor::full([20_000], 1.0 / 3.0));
}

#[test]
fn a_point_that_is_no_solution_gives_nan_and_a_singular_one_an_error() {
    let guess = |a: &Tensor| {
        Sparse::default().root(a, |x: &Tensor, a| x.square() - a, |a| 2.0 * a.gt(3.0).to_dtype(DType::F64))
    };
    let slopes = vmap(grad(guess)).call(&tensor![4.0, 1.0]);
    assert_eq!((slopes.at(0), slopes.at(1).isnan()), (Tensor::scalar(0.25), Tensor::scalar(true)));
    assert_raises(ErrorKind::Linalg, &["singular"], || grad(guess).call(&Tensor::scalar(0.0)));
}
