//! Eigenpairs of general matrices, and the derivatives of a simple eigenpair or singular triple beside repeated ones.

use gradstack::num_complex::{Complex64, c64};
use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{Graph, Result, check, laplacian, taylor};

use crate::common::{assert_close, assert_gradient};

type Map<'a> = &'a dyn Fn(&Tensor) -> Tensor;

fn matrix(order: usize, entry: impl Fn(usize, usize) -> f64) -> Tensor {
    let entries = (0..order * order).map(|at| entry(at / order, at % order));
    Tensor::from_vec(entries.collect(), [order, order]).unwrap()
}

fn normal(seed: u64, order: usize) -> Tensor {
    Key::new(seed).normal([order, order], DType::F64)
}

/// `a` in another orthonormal basis, which is complex or real.
fn turned(a: &Tensor, is_complex: bool) -> Tensor {
    let order = a.shape()[0];
    let q = if is_complex { normal(1, order) + normal(2, order) * Complex64::I } else { normal(1, order) }.qr().0;
    q.matmul(&a.to_dtype(q.dtype())).matmul(&q.adjoint())
}

/// `a` for variables of which each has a unit `step` times that of the one before.
fn in_units(a: &Tensor, step: f64) -> Tensor {
    a * matrix(a.shape()[0], |i, j| step.powi(i as i32 - j as i32))
}

/// Eager and compiled, every entry is within a relative `tolerance`.
#[track_caller]
fn assert_gives(f: impl Fn(&Tensor) -> Tensor, x: &Tensor, expected: &[f64], tolerance: f64) {
    let close = |(a, e): (&f64, &f64)| (a - e).abs() <= tolerance * e.abs();
    for actual in [f(x), jit(&f).call(x)] {
        let actual = actual.to_dtype(DType::F64).to_vec::<f64>();
        let is_right = actual.len() == expected.len() && actual.iter().zip(expected).all(close);
        assert!(is_right, "{actual:?} is not {expected:?}");
    }
}

/// The largest entry of a v - v λ, over the eigenvalues λ and eigenvectors v of `a`.
fn residual(a: &Tensor) -> f64 {
    let (values, vectors) = a.eig();
    (a.to_dtype(DType::C128).matmul(&vectors) - &vectors * values).abs().amax().item()
}

/// The first three derivatives of `f` at 0 are those of `reference`, in every mode.
#[track_caller]
fn assert_same_derivatives(f: Map, reference: Map) {
    let (zero, one) = (Tensor::scalar(0.0), Tensor::scalar(1.0));
    let line = [one.clone(), zero.clone(), zero.clone()];
    let expected = Tensor::stack(&taylor(reference, &zero, &line).1, 0);
    let found = [
        taylor(f, &zero, &line).1,
        vec![grad(f).call(&zero), grad(grad(f)).call(&zero), grad(grad(grad(f))).call(&zero)],
        vec![jacfwd(f).call(&zero), laplacian(f).call(&zero), jacfwd(jacfwd(jacfwd(f))).call(&zero)],
        vec![jit(grad(f)).call(&zero), jit(hessian(f)).call(&zero), jacrev(jacfwd(grad(f))).call(&zero)],
    ];
    found.iter().for_each(|found| assert_close(&Tensor::stack(found, 0), &expected));
}

#[test]
fn eigenvalues_do_not_depend_on_the_units_of_the_variables() {
    // The companion matrices of (x ∓ 10⁶)(x ∓ 2 · 10⁶)(x ∓ 3 · 10⁶), as of a filter with poles near a megahertz.
    let companion = |sign: f64| tensor![[sign * 6e6, -11e12, sign * 6e18], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]];
    let roots = |a: &Tensor| a.eig().0.real();
    assert_gives(roots, &companion(1.0), &[1e6, 2e6, 3e6], 1e-9);
    assert_gives(roots, &companion(-1.0), &[-3e6, -2e6, -1e6], 1e-9);
    assert_gives(roots, &companion(1.0).to_dtype(DType::F32), &[1e6, 2e6, 3e6], 1e-5);
    assert_gives(roots, &(companion(1.0) * c64(1.0, 2.0)), &[1e6, 2e6, 3e6], 1e-9);
    assert_gives(roots, &companion(1.0).t().pad([0, 1, 0, 1], 0.0), &[0.0, 1e6, 2e6, 3e6], 1e-9);
    // A root moves with the last coefficient by 1 / p'(root).
    let slopes = |a: &Tensor| jacrev(roots).call(a).slice(s![.., 0, 2]);
    assert_gives(slopes, &companion(1.0), &[0.5e-12, -1e-12, 0.5e-12], 1e-9);

    for (a, step) in [(normal(3, 5), 1e20), (normal(4, 20), 1e-6), (normal(5, 8).triu(-1).tril(1), 1e4)] {
        assert_close(&(in_units(&a, step).eig().0 - a.eig().0).abs(), &a.at(0).zeros_like());
    }
}

#[test]
fn a_long_chain_with_a_drift_has_its_real_eigenvalues() {
    // A tridiagonal Toeplitz matrix has the eigenvalues 2 √(bc) cos(kπ / (n + 1)), and here b = 1.
    let (below, above) = (matrix(40, |i, j| f64::from(i == j + 1)), matrix(40, |i, j| f64::from(i + 1 == j)));
    let values = |c: &Tensor| (&below + c * &above).eig().0;
    let cosines = (Tensor::linspace(40.0, 1.0, 40) * (std::f64::consts::PI / 41.0)).cos();
    let drift = Tensor::scalar(0.01);
    assert_eq!(values(&drift).imag(), cosines.zeros_like());
    assert_close(&values(&drift).real(), &(0.2 * &cosines));
    assert_close(&jacfwd(|c: &Tensor| values(c).real()).call(&drift), &(10.0 * &cosines));
}

#[test]
fn the_eigenvalues_of_a_triangular_matrix_are_its_diagonal_in_any_order_of_the_variables() {
    let a = matrix(20, |i, j| if i == j { 1.0 + 0.01 * i as f64 } else { f64::from(i > j) });
    let shuffle = (Tensor::arange(0..20) * 7).remainder(20);
    for b in [a.clone(), a.t(), a.index_select(0, &shuffle).index_select(1, &shuffle)] {
        assert_gives(|a| a.eig().0.real(), &b, &a.diagonal().to_vec::<f64>(), 0.0);
    }
    assert_gives(|a| a.eig().0.real(), &tensor![[1e200, 0.0], [1.0, 1e-200]], &[1e-200, 1e200], 0.0);
    let smallest = |t: &Tensor| (&a + t * Tensor::eye(20, DType::F64)).eig().0.real().at(0);
    assert_gives(|t| grad(smallest).call(t), &Tensor::scalar(0.0), &[1.0], 1e-9);
}

#[test]
fn eigenpairs_of_a_matrix_whose_entries_fall_off_satisfy_their_equation() {
    let a = matrix(64, |i, j| ((i * j + 2 * i + 1) as f64).cos() * (-((i * i + j * j) as f64) / 8.0).exp());
    for a in [&a * c64(0.6, 0.8), a] {
        let residual = residual(&a);
        assert!(residual < 1e-12, "the residual is {residual:e}");
    }
}

#[test]
fn eigenpairs_of_structured_matrices_satisfy_their_equation() {
    for order in [1, 2, 3, 4, 7, 18] {
        let shift = matrix(order, |i, j| f64::from(i + 1 == j));
        let ladder = matrix(order, |i, j| if i == j { 100.0 * i as f64 } else { f64::from(i.abs_diff(j) == 1) });
        let all = [
            matrix(order, |_, _| 1.0),
            matrix(order, |i, j| f64::from((i + 1) % order == j)),
            matrix(order, |i, j| f64::from(i + j + 1 == order)),
            matrix(order, |i, j| f64::from(i + 1 == j) - f64::from(j + 1 == i)),
            matrix(order, |i, j| if i + 1 == order && j == 0 { 1e-32 } else { f64::from(i <= j) }),
            turned(&shift, false),
            turned(&shift, true),
            in_units(&ladder, 1e3),
            normal(6, order) * 1e300,
            normal(7, order) * 1e-300,
            shift,
        ];
        for (at, a) in all.iter().enumerate() {
            assert!(residual(a) <= 1e-13 * a.norm().item::<f64>(), "matrix {at} of order {order}: {:e}", residual(a));
        }
        // Scaling magnifies the errors of these vectors, and without it the values would be wrong.
        assert_close(&(in_units(&ladder, 1e3).eig().0.real() + 1.0), &(ladder.eigvalsh() + 1.0));
    }
}

#[test]
fn a_long_jordan_block_has_eigenvectors_that_are_numbers() {
    // The only eigenvector of a shift is the first unit vector.
    let shift = matrix(30, |i, j| f64::from(i + 1 == j));
    assert_gives(|a| a.eig().1.at(0).abs(), &shift, &[1.0; 30], 1e-9);
    assert_gives(|a| a.eig().1.at(29).abs(), &shift.t().to_dtype(DType::F32), &[1.0; 30], 1e-6);
}

#[test]
fn a_real_matrix_has_real_eigenpairs_and_conjugate_ones() {
    for order in [3, 9, 25] {
        let (values, vectors) = normal(8, order).eig();
        let is_real = values.imag().abs().lt(1e-6);
        assert!(is_real.any().item::<bool>());
        assert_eq!(is_real.if_else(values.imag(), 0.0), values.imag().zeros_like());
        assert_eq!(is_real.if_else(vectors.imag(), 0.0), vectors.imag().zeros_like());
        assert!(values.unsqueeze(1).equal(values.conj()).any_dim(1).all().item::<bool>());
    }
}

/// Two of four age classes breed, so the growth rate solves λ² = f λ + 2. The eigenvalue 0 is defective.
fn leslie(f: &Tensor) -> Tensor {
    let rest = tensor![[0.0, 4.0, 0.0, 0.0], [0.5, 0.0, 0.0, 0.0], [0.0, 0.5, 0.0, 0.0], [0.0, 0.0, 0.5, 0.0]];
    rest.to_dtype(f.dtype()) + f * matrix(4, |i, j| f64::from(i + j == 0)).to_dtype(f.dtype())
}

#[test]
fn a_simple_eigenvalue_has_its_slope_beside_a_defective_one() {
    // The slope is λ / (2λ - f), and λ is 2.
    let growth = |f: &Tensor| leslie(f).eig().0.real().at(3);
    for (f, tolerance) in [(Tensor::scalar(1.0), 1e-9), (Tensor::scalar(1.0_f32), 1e-6)] {
        assert_gives(|f| grad(growth).call(f), &f, &[2.0 / 3.0], tolerance);
        assert_gives(|f| jacfwd(growth).call(f), &f, &[2.0 / 3.0], tolerance);
    }
    assert_gives(|f| vmap(grad(growth)).call(f), &tensor![1.0, 0.0], &[2.0 / 3.0, 0.5], 1e-9);
}

#[test]
fn a_simple_eigenpair_has_every_derivative_beside_a_defective_one() {
    let growth = |t: &Tensor| ((t + 1.0) + ((t + 1.0).square() + 8.0).sqrt()) / 2.0;
    assert_same_derivatives(&|t| turned(&leslie(&(t + 1.0)), true).eig().0.real().at(3), &growth);
    // Each age class is 1 / 2λ of the one before.
    let ages = |t: &Tensor| {
        let stable = in_units(&leslie(&(t + 1.0)), 1e3).eig().1.select(1, 3);
        (stable.at(3) / stable.at(2)).real()
    };
    assert_same_derivatives(&ages, &|t| 500.0 / growth(t));
}

#[test]
fn a_slope_through_defective_eigenvalues_is_right_or_loud() {
    // The product of the eigenvalues is the determinant.
    for (order, expected) in [(2, -1.0), (3, 1.0)] {
        let jordan = matrix(order, |i, j| if i == j { 2.0 } else { f64::from(i + 1 == j) });
        let path = |t: &Tensor| &jordan + t * matrix(order, |i, j| f64::from(i == j + order - 1));
        let bases: [Map; 3] = [&Tensor::clone, &|a| turned(a, false), &|a| turned(a, true)];
        for in_basis in bases {
            let (f, zero) = (|t: &Tensor| in_basis(&path(t)).eig().0.prod().real(), Tensor::scalar(0.0));
            for slope in
                [grad(f).call(&zero), jacfwd(f).call(&zero), jit(grad(f)).call(&zero), jit(jacfwd(f)).call(&zero)]
            {
                let slope = slope.item::<f64>();
                assert!(slope.is_nan() || (slope / expected - 1.0).abs() < 1e-6, "{slope} is not {expected}");
            }
        }
    }
}

#[test]
fn repeated_eigenvalues_with_a_basis_have_finite_slopes() {
    let basis = normal(9, 3);
    let similar = (&basis * tensor![1.0, 1.0, 2.0]).matmul(&basis.inv());
    for a in [Tensor::eye(3, DType::F64), Tensor::ones([4, 4], DType::F64), similar] {
        assert_close(&grad(|a: &Tensor| a.eig().0.square().sum().real()).call(&a), &(2.0 * a.t()));
    }
}

/// The lowest eigenvalue is simple, and is -t² + t³ + O(t⁴). Only the other two repeat.
#[test]
fn a_simple_eigenvalue_beside_a_repeated_pair_has_a_third_derivative() {
    let (h, v) = (tensor![0.0, 1.0, 1.0].diag(), tensor![[0.0, 1.0, 0.0], [1.0, 1.0, 0.0], [0.0, 0.0, 0.0]]);
    let lowest = |t: &Tensor| (&h + t * &v).eigvalsh().at(0);
    assert_close(&grad(grad(grad(lowest))).call(&Tensor::scalar(0.0)), &Tensor::scalar(6.0));

    let exact = |t: &Tensor| ((t + 1.0) - ((t + 1.0).square() + 4.0 * t.square()).sqrt()) / 2.0;
    assert_same_derivatives(&|t| turned(&(&h + t * &v), true).eigvalsh().at(0), &exact);
    assert_same_derivatives(&|t| turned(&(&h + t * &v), false).eig().0.real().at(0), &exact);
    let mut line = vec![Tensor::symbolic_zero(); 10];
    line[0] = Tensor::scalar(1.0);
    assert_close(&taylor(lowest, &Tensor::scalar(0.0), &line).1[9], &taylor(exact, &Tensor::scalar(0.0), &line).1[9]);
}

/// The ground state's weight on the first basis vector is 1 - t² + O(t⁴).
#[test]
fn a_simple_eigenvector_beside_a_repeated_pair_has_a_curvature() {
    let (h, v) = (tensor![0.0, 1.0, 1.0].diag(), tensor![[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]);
    let weight = |t: &Tensor| (&h + t * &v).eigh().1.at(0).at(0).square();
    assert_close(&hessian(weight).call(&Tensor::scalar(0.0)), &Tensor::scalar(-2.0));
    assert_same_derivatives(&weight, &|t| 0.5 + 0.5 / (1.0 + 4.0 * t.square()).sqrt());
}

#[test]
fn a_simple_singular_triple_beside_repeated_values_has_every_derivative() {
    // The matrix x yᴴ has the singular value |x| |y|, and twice 0.
    for (rows, columns, phase) in [(3, 3, None), (4, 3, None), (3, 4, Some(c64(0.6, 0.8)))] {
        let line = |t: &Tensor, seed: u64, length: usize| {
            let [start, direction] = [0, 1].map(|at| normal(seed, length).at(at));
            phase.map_or_else(|| &start + t * &direction, |phase| &start + t * &direction * phase)
        };
        let (x, y) = (|t: &Tensor| line(t, 10, rows), |t: &Tensor| line(t, 11, columns));
        let found = |t: &Tensor| {
            let (u, s, vh) = x(t).outer(&y(t).conj()).svd();
            s.at(0) + (u.at(1).at(0) * vh.at(0).at(2)).real()
        };
        let exact = |t: &Tensor| {
            let length = x(t).norm() * y(t).norm();
            &length + (x(t).at(1) * y(t).at(2).conj()).real() / &length
        };
        assert_same_derivatives(&found, &exact);
    }
}

#[test]
fn the_null_vector_of_a_tall_matrix_has_a_slope() {
    // It is (t, -1) over its length, so this is -t / (1 + t²).
    let f =
        |t: &Tensor| tensor![1.0, 2.0, 3.0].outer(&(tensor![1.0, 0.0] + t * tensor![0.0, 1.0])).svd().2.at(1).prod();
    for (t, expected) in [(0.0, -1.0), (2.0, 0.12)] {
        assert_gives(|t| grad(f).call(t), &Tensor::scalar(t), &[expected], 1e-9);
        assert_gives(|t| jacfwd(f).call(t), &Tensor::scalar(t), &[expected], 1e-9);
    }
}

#[test]
fn complex_factors_have_second_derivatives() -> Result<()> {
    let a = normal(12, 2) + normal(13, 2) * Complex64::I;
    let factorisations: [fn(&Tensor) -> Vec<Tensor>; 3] =
        [|a| a.eig().leaves(), |a| a.eigh().leaves(), |a| a.svd().leaves()];
    factorisations.into_iter().try_for_each(|f| check(f).order(2).without_vmap().call(&a))
}

#[test]
fn a_saved_gradient_has_derivatives_at_any_size() -> Result<()> {
    let lowest = |a: &Tensor| a.eig().1.abs().at(0).at(0) + a.eigh().1.at(0).at(0) + a.svd().0.at(0).at(0);
    let traced = trace(grad(lowest)).dynamic(0, 0, "n").dynamic(0, 1, "n").call(&normal(14, 2));
    let (loaded, a) = (Graph::from_bytes(&traced.to_bytes()?)?, normal(15, 3));
    let gradient = |a: &Tensor| loaded.run(std::slice::from_ref(a)).unwrap().remove(0);
    assert_close(&jvp(gradient, &a, &a.t()).1, &hvp(lowest, &a, &a.t()));
    Ok(())
}

#[test]
fn compiled_slopes_of_a_batch_are_those_of_each_matrix() {
    let all = |a: &Tensor| {
        let definite = a.matmul(&a.t()) + Tensor::eye(a.shape()[a.ndim() - 1], a.dtype());
        (a.eig().1.abs() + a.eigh().1 + a.svd().2 + definite.matrix_log()).sin().sum()
    };
    for shape in [[70, 3, 3], [2, 1, 1], [0, 2, 2], [2, 0, 0]] {
        let batch = Key::new(16).normal(shape, DType::F64);
        let expected = vmap(grad(all)).call(&batch);
        assert_close(&jit(grad(all)).call(&batch), &expected);
        assert_close(&jit(vmap(grad(all))).call(&batch), &expected);
    }
}

#[test]
fn a_simple_eigenvector_has_a_derivative_beside_a_repeated_eigenvalue() {
    // I + u uᵀ has the eigenvalue 1 twice. Its top eigenvector is u / |u|, so this is t / (5 + t²).
    let f = |t: &Tensor| {
        let u = tensor![1.0, 0.0, 2.0] + t * tensor![0.0, 1.0, 0.0];
        let top = (Tensor::eye(3, DType::F64) + u.outer(&u)).eigh().1.select(1, 2);
        top.at(0) * top.at(1)
    };
    assert_gradient(f, &Tensor::scalar(1.0), &Tensor::scalar(1.0 / 9.0));
}

#[test]
fn a_simple_singular_vector_has_a_derivative_and_a_simple_eigenvalue_a_curvature_beside_repeated_ones() {
    let bumped = |t: &Tensor| {
        let u = tensor![1.0, 0.0, 2.0] + t * tensor![0.0, 1.0, 0.0];
        Tensor::eye(3, DType::F64) + u.outer(&u)
    };
    let of_top = |t: &Tensor| bumped(t).svd().0.select(1, 0).narrow(0, 0, 2).prod();
    assert_gradient(of_top, &Tensor::scalar(1.0), &Tensor::scalar(1.0 / 9.0));
    // The top eigenvalue is 6 + t².
    assert_gradient(
        |t| grad(|t: &Tensor| bumped(t).eigh().0.at(2)).call(t),
        &Tensor::scalar(1.0),
        &Tensor::scalar(2.0),
    );
}

#[test]
fn degenerate_matrices_give_the_right_slope_or_nan_and_never_a_wrong_one() {
    assert_close(&grad(Tensor::det).call(&tensor![[0.0, 2.0], [0.0, 3.0]]), &tensor![[3.0, 0.0], [-2.0, 0.0]]);

    // The slope of a matrix function's corner entry at the identity, where the eigenvalues repeat.
    for (function, expected) in [(Tensor::exp as fn(&Tensor) -> Tensor, std::f64::consts::E), (Tensor::log, 1.0)] {
        let corner = |t: &Tensor| {
            let (w, v) = (Tensor::eye(2, DType::F64) + t * tensor![[0.0, 1.0], [1.0, 0.0]]).eigh();
            (&v * function(&w)).matmul(&v.t()).slice(s![0, 1])
        };
        let slope = grad(corner).call(&Tensor::scalar(0.0)).item::<f64>();
        assert!(slope.is_nan() || (slope - expected).abs() < 1e-9);
    }
    let eigenvalue_sum = |a: &Tensor| a.eigh().0.sum();
    assert_close(&grad(eigenvalue_sum).call(&Tensor::eye(2, DType::F64)), &Tensor::eye(2, DType::F64));
}
