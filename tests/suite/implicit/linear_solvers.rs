//! Matrix-free solves, preconditioners, and linear solvers of the user's own.

use approx::assert_relative_eq;
use gradstack::implicit::{self, Cg, Custom, Dense, Gmres, LinearMap};
use gradstack::{ErrorKind, Graph, Result, callback, check, prelude::*};

use crate::common::{assert_close, assert_raises};

#[test]
fn a_matrix_free_solve_is_differentiated_by_what_it_captures() {
    // -κ u'' = 1 has u = x (1 - x) / 2κ, also on the grid.
    let n = 199;
    let middle = |kappa: &Tensor| {
        let poisson = |u: &Tensor| {
            let padded = u.pad([1, 1], 0.0);
            kappa * (2.0 * u - padded.slice(s![2..]) - padded.slice(s![..-2])) * 40_000.0
        };
        implicit::Cg::default().solve(poisson, &Tensor::ones([n], DType::F64)).at(n / 2)
    };
    assert_close(&jit(vmap(grad(grad(middle)))).call(&tensor![1.0, 2.0]), &tensor![0.25, 0.031_25]);
}

fn laplacian(u: &Tensor) -> Tensor {
    let padded = u.pad([1, 1], 0.0);
    2.0 * u - padded.slice(s![2..]) - padded.slice(s![..-2])
}

#[test]
fn the_defaults_solve_a_poisson_problem_in_both_precisions() {
    for (dtype, tolerance) in [(DType::F64, 1e-9), (DType::F32, 1e-3)] {
        let rhs = Tensor::linspace(0.0, 3.0, 200).exp();
        let exact = vmap(laplacian).call(&Tensor::eye(200, DType::F64)).solve(&rhs).to_dtype(dtype);
        let rhs = rhs.to_dtype(dtype);
        assert_relative_eq!(Cg::default().solve(laplacian, &rhs), exact, max_relative = tolerance);
        // The matrix is symmetric, so a gradient is one more solution.
        let root = |b: &Tensor| Gmres::default().root(b, |u: &Tensor, b| laplacian(u) - b, |_| exact.clone());
        assert_relative_eq!(vjp(root, &rhs).1.call(&rhs), exact, max_relative = tolerance);
    }
}

fn lopsided() -> (Tensor, Tensor) {
    (tensor![[3.0, 1.0, 0.0], [-0.5, 2.0, 1.5], [0.2, 0.0, 4.0]], tensor![1.0, -2.0, 0.5])
}

#[test]
fn every_solver_has_the_derivatives_of_the_dense_solve() {
    type Solve = fn(&Tensor, &Tensor) -> Tensor;
    let solvers: [Solve; 5] = [
        |a, b| implicit::solve(|x: &Tensor| a.matmul(x), b),
        |a, b| Dense::default().solve(|x: &Tensor| a.matmul(x), b),
        // One step is enough only if the preconditioner is transposed along with the matrix.
        |a, b| Gmres::default().max_steps(1).preconditioner(|r: &Tensor| a.solve(r)).solve(|x: &Tensor| a.matmul(x), b),
        |a, b| {
            let normal = |x: &Tensor| a.matmul(x).matmul(a);
            Cg::default().preconditioner(|r: &Tensor| r / a.norm_squared_dim(0)).solve(normal, &b.matmul(a))
        },
        |a, b| {
            let (factors, rows) = a.lu_factor();
            let by_factors = Custom::new(|map, rhs| match map.is_transposed() {
                false => rhs.lu_solve(&factors, &rows),
                true => rhs.lu_solve_adjoint(&factors, &rows),
            });
            by_factors.root(b, |x: &Tensor, b| a.matmul(x) - b, |b| b.lu_solve(&factors, &rows))
        },
    ];
    let derivatives = |solve: Solve| {
        let loss = |(a, b): &(Tensor, Tensor)| solve(a, b).sin().sum();
        let (point, slope) = (lopsided(), |at: &(Tensor, Tensor)| grad(loss).call(at));
        (jvp(slope, &point, &point), vjp(slope, &point).1.call(&point), jvp(loss, &point, &point)).ravel()
    };
    let expected = derivatives(|a, b| a.solve(b));
    solvers.into_iter().for_each(|solve| assert_relative_eq!(derivatives(solve), expected, epsilon = 1e-9));
}

#[test]
fn an_own_solver_may_transform_its_map_or_be_foreign() -> Result<()> {
    let foreign = Custom::new(|map: &LinearMap, rhs: &Tensor| {
        let matrix = jacfwd(|v: &Tensor| map.apply(v)).call(rhs);
        callback(&(matrix, rhs.clone()), rhs, |(matrix, rhs)| Ok(matrix.solve(rhs)))
    });
    let rest = |weights: &Tensor, input: &Tensor| {
        let step = |state: &Tensor, input: &Tensor| (weights.matmul(state) + input).tanh();
        foreign.fixed_point(input, step, |input| for_loop(50, input, |_, state| step(state, input)))
    };
    check(rest).order(2).call(&tensor![[0.1, -0.4], [0.3, 0.2]], &tensor![0.5, -0.2])
}

#[test]
fn a_solver_that_forgets_the_transpose_gives_nan() {
    let (a, b) = lopsided();
    let careless = Custom::new(|_, rhs| a.solve(rhs));
    let total = |b: &Tensor| careless.solve(|x: &Tensor| a.matmul(x), b).sum();
    assert_close(&jacfwd(total).call(&b), &a.inv().sum_dim(0));
    assert!(grad(total).call(&b).isnan().all().item::<bool>());
}

#[test]
fn a_traced_derivative_is_saved_takes_any_size_and_still_fails_loudly() -> Result<()> {
    type Loss = fn(&Tensor) -> Tensor;
    let losses: [Loss; 2] = [
        |d| Cg::default().preconditioner(|r: &Tensor| r * d.square()).solve(|x: &Tensor| d * x, &d.ones_like()).sum(),
        |d| Gmres::default().restart(4).root(d, |x: &Tensor, d| d * x - 1.0, |d| 1.0 / d).sum(),
    ];
    let load = |loss: Loss| {
        Graph::from_bytes(&trace(grad(loss)).dynamic(0, 0, "n").call(&Tensor::fake([5], DType::F64)).to_bytes()?)
    };
    for loss in losses {
        assert_close(&load(loss)?.run(&[tensor![1.0, 2.0]])?[0], &tensor![-1.0, -0.25]);
    }
    let error = load(losses[0])?.run(&[tensor![1.0, 0.0]]).unwrap_err();
    assert!(error.kind() == ErrorKind::Linalg && error.to_string().contains("did not converge"), "{error}");
    Ok(())
}

#[test]
fn the_unknowns_may_be_a_tree_and_failures_are_named() {
    type Pair = (Tensor, Tensor);
    let (x, y) = implicit::solve(|(x, y): &Pair| (x + y, x.sum() - y), &(tensor![3.0, 4.0], Tensor::scalar(1.0)));
    assert_close(&(x, y).ravel(), &tensor![1.0, 2.0, 2.0]);

    let ones = tensor![1.0, 1.0];
    let rotation = |x: &Tensor| x.flip(0) * tensor![1.0, -1.0];
    assert!(Cg::default().solve(Tensor::clone, &tensor![f64::NAN, 1.0]).isnan().all().item::<bool>());
    assert_raises(ErrorKind::Linalg, &["did not converge"], || Cg::default().solve(rotation, &ones));
    assert_raises(ErrorKind::Shape, &["the operator must"], || implicit::solve(Tensor::sum, &ones));
    assert_raises(ErrorKind::DType, &["must be floats"], || implicit::solve(Tensor::clone, &tensor![1]));
}
