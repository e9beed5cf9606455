//! Implicit derivatives, with the dense and the matrix-free solver.

use approx::assert_relative_eq;
use gradstack::implicit::{self, Gmres};
use gradstack::random::{self, Key};
use gradstack::{ErrorKind, Graph, Result, callback, check, prelude::*};

use crate::common::assert_raises;

fn sqrt(a: &Tensor) -> Tensor {
    let newton = |a: &Tensor| {
        let is_far = |x: &Tensor| (x.square() / a - 1.0).abs().gt(1e-14);
        while_loop(a, is_far, |x| (x + a / x) / 2.0)
    };
    implicit::root(a, |x: &Tensor, a| x.square() - a, newton)
}

#[test]
fn a_root_has_derivatives_of_any_order() {
    let curvatures = vmap(grad(grad(sqrt))).call(&tensor![1.0, 4.0]);
    assert_relative_eq!(curvatures, tensor![-0.25, -0.03125], epsilon = 1e-12);
    let third = jit(jacfwd(grad(jacfwd(sqrt)))).call(&Tensor::scalar(4.0));
    assert_relative_eq!(third, Tensor::scalar(3.0 / 256.0), epsilon = 1e-12);
}

/// The state at which a recurrent layer comes to rest. `weights` is captured, and differentiated too.
fn equilibrium(weights: &Tensor, input: &Tensor) -> Tensor {
    let step = |state: &Tensor, input: &Tensor| (weights.matmul(state) + input).tanh();
    let iterate = |input: &Tensor| for_loop(60, &input.zeros_like(), |_, state| step(state, input));
    Gmres::default().fixed_point(input, step, iterate)
}

#[test]
fn both_solvers_agree_with_finite_differences() -> Result<()> {
    let dense = |weights: &Tensor, input: &Tensor| {
        let step = |state: &Tensor, input: &Tensor| (weights.matmul(state) + input).tanh();
        implicit::fixed_point(input, step, |input| for_loop(60, input, |_, state| step(state, input)))
    };
    let (weights, input) = (tensor![[0.1, -0.4], [0.3, 0.2]], tensor![0.5, -0.2]);
    check(dense).order(2).call(&weights, &input)?;
    check(equilibrium).order(2).call(&weights, &input)?;
    let total = |weights: &Tensor| equilibrium(weights, &input).sum();
    assert_relative_eq!(jit(grad(total)).call(&weights), grad(total).call(&weights), epsilon = 1e-10);
    Ok(())
}

#[test]
fn the_unknowns_may_be_a_tree_and_the_solver_foreign() -> Result<()> {
    type Polar = (Tensor, Tensor);
    let polar = |point: &Tensor, order: &Tensor| {
        let residual = |(radius, angle): &Polar, point: &Tensor| {
            let point = point.index_select(0, order);
            (radius * angle.cos() - point.at(0), radius * angle.sin() - point.at(1))
        };
        let solver = |point: &Tensor| {
            callback(&point.index_select(0, order), &(point.at(0), point.at(1)), |point| {
                let [x, y] = [0, 1].map(|at| point.at(at).item::<f64>());
                Ok((Tensor::scalar(x.hypot(y)), Tensor::scalar(y.atan2(x))))
            })
        };
        implicit::root(point, residual, solver)
    };
    check(polar).order(2).call(&tensor![0.6, 1.1], &tensor![1, 0])
}

fn linear_solution(gmres: Gmres, matrix: &Tensor, rhs: &Tensor) -> Tensor {
    gmres.root(rhs, |x: &Tensor, rhs| matrix.matmul(x) - rhs, |rhs| matrix.solve(rhs))
}

#[test]
fn gmres_restarts_and_survives_stagnation_and_any_scale() {
    let scattered = Key::new(0).normal([40, 40], DType::F64) * 0.1 + Tensor::eye(40, DType::F64);
    // With a cyclic shift, no step before the last shrinks the residual at all.
    let shift = Tensor::eye(8, DType::F64).roll(1, 0);
    for (matrix, restart) in [(scattered, 5), (shift, 8)] {
        let solve = |rhs: &Tensor| linear_solution(Gmres::default().restart(restart), &matrix, rhs);
        let first = Tensor::eye(matrix.shape()[0], DType::F64).at(0);
        for scale in [1e-200, 1.0, 1e200] {
            let (_, found) = jvp(solve, &first, &(&first * scale));
            assert_relative_eq!(found / scale, matrix.solve(&first), epsilon = 1e-8);
        }
        assert_eq!(jvp(solve, &first, &first.zeros_like()).1, first.zeros_like());
    }
    let matrix = tensor![[2.0_f32, 1.0], [0.0, 4.0]];
    let inverse = jacrev(|rhs: &Tensor| linear_solution(Gmres::default(), &matrix, rhs)).call(&matrix.at(0));
    assert_relative_eq!(inverse, matrix.inv(), epsilon = 1e-5);
}

#[test]
fn a_constant_with_an_infinite_slope_adds_no_nan() {
    let f = |a: &Tensor, b: &Tensor| implicit::root(a, |x: &Tensor, a| x - a - b.sqrt(), |a| a + b.sqrt());
    let (a, b) = (tensor![1.0, 2.0], tensor![0.0, 0.0]);
    assert_eq!(vmap(jacfwd(f)).call(&a, &b), tensor![1.0, 1.0]);
    assert_eq!(vmap(grad(f)).call(&a, &b), tensor![1.0, 1.0]);
}

#[test]
fn a_traced_gradient_saves_and_takes_any_size() -> Result<()> {
    let f = |a: &Tensor| implicit::root(a, |x: &Tensor, a| x.square() - a, Tensor::sqrt).sum();
    let graph = trace(grad(f)).dynamic(0, 0, "n").call(&Tensor::fake([5], DType::F64));
    let loaded = Graph::from_bytes(&graph.to_bytes()?)?;
    assert_eq!(loaded.run(&[tensor![1.0, 4.0]])?, [tensor![0.5, 0.25]]);

    let graph = trace(f).dynamic(0, 0, "n").call(&Tensor::fake([5], DType::F64));
    let replayed = |a: &Tensor| graph.run(std::slice::from_ref(a)).unwrap().remove(0);
    assert_eq!(grad(replayed).call(&tensor![1.0, 4.0]), tensor![0.5, 0.25]);
    Ok(())
}

#[test]
fn failures_are_loud() {
    let (zero, shift) = (Tensor::scalar(0.0), Tensor::eye(8, DType::F64).roll(1, 0));
    let square = |x: &Tensor, a: &Tensor| x.square() - a;
    let stalled = |rhs: &Tensor| linear_solution(Gmres::default().restart(4).max_steps(20), &shift, rhs).at(0);
    let noisy = |x: &Tensor, _: &Tensor| x + random::randn([], DType::F64);
    let cases: [(&dyn Fn() -> Tensor, _, _); 7] = [
        (&|| grad(|a: &Tensor| implicit::root(a, square, Tensor::sqrt)).call(&zero), ErrorKind::Linalg, "singular"),
        (&|| grad(|a: &Tensor| Gmres::default().root(a, square, Tensor::sqrt)).call(&zero), ErrorKind::Linalg, "NaN"),
        (&|| vmap(grad(stalled)).call(&shift), ErrorKind::Linalg, "did not converge: after 20 steps"),
        (&|| jit(grad(stalled)).call(&shift.at(0)), ErrorKind::Linalg, "did not converge: after 20 steps"),
        (&|| implicit::root(&zero, |x: &Tensor, _| x.expand([2]), Tensor::sqrt), ErrorKind::Shape, "found f64[2]"),
        (&|| implicit::root(&zero, square, |_| Tensor::scalar(0)), ErrorKind::DType, "must be floats"),
        (&|| implicit::root(&zero, noisy, Tensor::sqrt), ErrorKind::Transform, "give it a `Key`"),
    ];
    for (run, kind, cause) in cases {
        assert_raises(kind, &[cause], run);
    }
}
