//! Linear algebra beyond the sizes of the conformance corpus, and at singular, degenerate and extreme matrices.

use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{ErrorKind, Triangular};

use crate::common::{assert_close, assert_curvature, assert_raises};

type Op<'a> = &'a dyn Fn(&Tensor) -> Tensor;

fn normal(seed: u64, shape: &[usize]) -> Tensor {
    Key::new(seed).normal(shape, DType::F64)
}

fn eye(order: usize) -> Tensor {
    Tensor::eye(order, DType::F64)
}

/// Equal up to `tolerance` times the expected norm, which is what stable algorithms promise.
#[track_caller]
fn assert_near(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.shape(), expected.shape());
    let [error, size] = [&(actual - expected), expected].map(|x| x.norm().item::<f64>());
    assert!(error <= tolerance * size, "an error of {error} beside {size}");
}

fn assert_factorisations(a: &Tensor) {
    let identity = |basis: &Tensor| eye(basis.shape()[1]);
    let (q, r) = a.qr();
    assert_near(&q.matmul(&r), a, 1e-13);
    assert_near(&q.t().matmul(&q), &identity(&q), 1e-13);
    assert!(r == r.triu(0) && r.diagonal().ge(0.0).all().item());

    let (u, s, vh) = a.svd();
    assert_near(&(&u * &s).matmul(&vh), a, 1e-13);
    assert_near(&u.t().matmul(&u), &identity(&u), 1e-13);
    assert_near(&vh.matmul(&vh.t()), &identity(&u), 1e-13);
    assert_eq!(s, s.abs().sort(0, true).0);
    assert_near(&a.svdvals(), &s, 1e-13);

    let square = a.narrow(0, 0, s.size(0)).narrow(1, 0, s.size(0));
    let (w, v) = square.eigh();
    assert_near(&(&v * &w).matmul(&v.t()), &((&square + square.t()) / 2.0), 1e-13);
    assert_near(&v.t().matmul(&v), &identity(&v), 1e-13);
    assert_eq!(w, w.sort(0, false).0);
    assert_near(&square.eigvalsh(), &w, 1e-13);
}

#[test]
fn factors_multiply_back_at_every_size_rank_and_scale() {
    for (rows, columns) in [(1, 1), (1, 4), (5, 2), (9, 9), (12, 40), (8, 30), (70, 33), (100, 330), (150, 150)] {
        let a = normal(1, &[rows, columns]);
        let low_rank = normal(2, &[rows, 2]).matmul(&normal(3, &[2, columns]));
        let leading_zeros = a.pad([-1, 0], 0.0).pad([1, 0], 0.0);
        for matrix in [&a * 1e300, &a * 1e-300, a.zeros_like(), a.ones_like(), low_rank, leading_zeros, a.flip(..)] {
            assert_factorisations(&matrix);
        }
    }
}

#[test]
fn large_matrices_with_clustered_spectra_keep_their_digits() {
    let (u, v) = (normal(1, &[260, 260]).qr().0, normal(2, &[260, 260]).qr().0);
    let clustered = &u * Tensor::arange(0..260).remainder(3);
    assert_factorisations(&clustered.matmul(&v.t()));
    assert_factorisations(&clustered.matmul(&u.t()));
}

#[test]
fn solutions_satisfy_their_systems_at_every_size() {
    for order in [1, 8, 9, 50, 230] {
        let (a, b) = (normal(1, &[2, order, order]), normal(2, &[order, order + 3]));
        let expected = b.expand([2, -1, -1]);
        assert_near(&a.matmul(&a.solve(&b)), &expected, 1e-10);

        let definite = a.matmul(&a.t()) + eye(order);
        let l = definite.cholesky();
        assert_near(&l.matmul(&l.t()), &definite, 1e-14);
        assert_near(&l.matmul(&l.solve_triangular(&b, Triangular::lower())), &expected, 1e-12);
        let unread = &l + l.full_like(f64::NAN).triu(1);
        assert_near(&l.t().matmul(&unread.t().solve_triangular(&b, Triangular::upper())), &expected, 1e-12);
        assert_near(&definite.slogdet().1, &(l.diagonal().log().sum_dim(1) * 2.0), 1e-12);
    }
}

#[test]
fn a_large_cholesky_has_the_derivatives_of_its_product() {
    let order = 141;
    let root = normal(1, &[2, order, order]);
    let a = root.matmul(&root.t()) + eye(order) * order;
    let product = |a: &Tensor| a.cholesky().matmul(&a.cholesky().t());
    let direction = normal(2, a.shape());
    let symmetric = (&direction + direction.t()) / 2.0;
    assert_near(&jvp(product, &a, &direction).1, &symmetric, 1e-13);
    assert_near(&vjp(product, &a).1.call(&direction), &symmetric, 1e-13);
    assert_near(&hvp(|a: &Tensor| product(a).norm_squared() / 2.0, &a, &direction), &symmetric, 1e-13);
    let dl = jvp(Tensor::cholesky, &a, &direction).1;
    assert_eq!(dl, dl.tril(0));
}

#[test]
fn determinants_keep_their_sign_and_range() {
    for order in [2, 3, 10, 11, 40] {
        let reversal = eye(order).flip(0);
        let sign = Tensor::scalar(if order % 4 < 2 { 1.0 } else { -1.0 });
        assert_eq!((reversal.det(), (reversal * 1e300).slogdet().0), (sign.clone(), sign));
        let singular = normal(1, &[order, order]).pad([-1, 1], 0.0).roll(1, 1);
        assert_eq!(singular.slogdet(), (Tensor::scalar(0.0), Tensor::scalar(f64::NEG_INFINITY)));
        assert_raises(ErrorKind::Linalg, &["inv", "singular"], || singular.inv());
    }
    let graded = tensor![1e200, 1e200, 1e-200, 1e-200].diag();
    assert_close(&graded.det(), &Tensor::scalar(1.0));
    assert_close(&(grad(Tensor::det).call(&graded) * graded), &eye(4));
    assert_close(&(eye(12) * 1e-310).solve(&Tensor::full([12], 2e-310)), &Tensor::full([12], 2.0));
}

/// The determinant as a polynomial, by expanding along the first row.
fn laplace(a: &Tensor) -> Tensor {
    let order = a.shape()[0];
    let term = |j: usize| {
        let others = Tensor::cat(&[a.narrow(1, 0, j), a.narrow(1, j + 1, order - 1 - j)], 1);
        a.at(0).at(j) * laplace(&others.slice(s![1..])) * if j.is_multiple_of(2) { 1.0 } else { -1.0 }
    };
    (0..order).map(term).reduce(|sum, term| sum + term).unwrap_or(Tensor::scalar(1.0))
}

#[test]
fn every_derivative_of_det_is_right_at_every_rank() {
    let derivative = |f: Op, order: usize, a: &Tensor| match order {
        1 => grad(f).call(a),
        2 => hessian(f).call(a),
        3 => jacrev(jacrev(jacfwd(f))).call(a),
        _ => jvp(jacrev(hessian(f)), a, &normal(9, a.shape())).1,
    };
    for (size, rank) in [1, 2, 4].into_iter().flat_map(|size| (0..=size).map(move |rank| (size, rank))) {
        let a = normal(1, &[size, rank]).matmul(&normal(2, &[rank, size]));
        for order in 1..=4 {
            let error = derivative(&Tensor::det, order, &a) - derivative(&laplace, order, &a);
            assert!(error.abs().amax().item::<f64>() < 1e-12, "order {order} at size {size} and rank {rank}");
        }
    }
    let large = Tensor::arange(0..12).to_dtype(DType::F64).diag();
    assert_close(&grad(Tensor::det).call(&large), &tensor![[39_916_800.0]].pad([0, 11, 0, 11], 0.0));
}

#[test]
fn nearby_matrices_have_nearby_vectors() {
    for a in [tensor![[2.0, 1.0], [1.0, 2.0]], tensor![3.0, 1.0, 2.0].diag(), normal(1, &[5, 5])] {
        let nudged = &a + normal(2, &[&[20][..], a.shape()].concat()) * 1e-9;
        for f in [&(|a: &Tensor| a.svd().2) as Op, &|a| a.eigh().1] {
            assert_near(&f(&nudged), &f(&a).expand(nudged.shape()), 1e-7);
        }
    }
}

/// A matrix whose first two eigenvalues are equal, but for rounding.
fn nearly_tied() -> Tensor {
    let q = normal(4, &[3, 3]).qr().0;
    (&q * tensor![1.0, 1.0, 2.0]).matmul(&q.t())
}

#[test]
fn slopes_of_spectra_are_finite_at_ties() {
    for a in [eye(3), nearly_tied()] {
        let squares: [Op; 2] = [&|a| a.eigh().0.norm_squared(), &|a| a.svd().1.norm_squared()];
        for f in squares {
            assert_close(&jacrev(f).call(&a), &(&a * 2.0));
            assert_close(&jacfwd(f).call(&a), &(&a * 2.0));
        }
    }
}

#[test]
fn slopes_of_undetermined_factors_are_right_or_nan() {
    let by_eigh = |a: &Tensor| {
        let (w, v) = a.eigh();
        (&v * w.square()).matmul(&v.t())
    };
    let by_svd = |a: &Tensor| {
        let (u, s, _) = a.svd();
        (&u * s.square()).matmul(&u.t())
    };
    let by_qr = |a: &Tensor| {
        let (q, r) = a.qr();
        q.matmul(&r).matmul(&a.t())
    };
    let rank_one = normal(5, &[3]).outer(&normal(5, &[3]));
    let direction = normal(6, &[3, 3]) + normal(6, &[3, 3]).t();
    for (a, columns) in [(eye(3), 3), (nearly_tied(), 3), (rank_one.clone(), 3), (rank_one, 2)] {
        let path = |t: &Tensor| (&a + t * &direction).narrow(1, 0, columns);
        let zero = Tensor::scalar(0.0);
        let expected = jacfwd(|t: &Tensor| path(t).matmul(&path(t).t())).call(&zero);
        let routes: [Op; 3] = [&by_svd, &by_qr, &by_eigh];
        for route in &routes[..columns] {
            let f = |t: &Tensor| route(&path(t));
            for slope in [jacfwd(f).call(&zero), jacrev(f).call(&zero)] {
                assert_close(&slope.isnan().if_else(&expected, &slope), &expected);
            }
        }
    }
    let singular = grad(|a: &Tensor| a.slogdet().1).call(&tensor![[1.0, 2.0], [2.0, 4.0]]);
    assert!(singular.isnan().all().item::<bool>());
}

#[test]
fn a_matrix_that_is_not_finite_gives_nan_and_spares_its_batch() {
    let operations: [Op; 9] = [
        &Tensor::cholesky,
        &Tensor::inv,
        &Tensor::det,
        &Tensor::matrix_exp,
        &Tensor::pinv,
        &|a| a.slogdet().1,
        &|a| a.qr().0,
        &|a| a.svd().1,
        &|a| a.eigh().1,
    ];
    for (order, bad) in [(2, f64::NAN), (2, f64::INFINITY), (20, f64::NAN)] {
        let batch = Tensor::stack(&[eye(order), eye(order).pad([-1, 1], bad)], 0);
        for f in operations {
            assert_close(&f(&batch).at(0), &f(&eye(order)));
            assert!(f(&batch).at(1).isnan().all().item::<bool>());
        }
    }
}

#[test]
fn a_failure_names_the_first_matrix_that_fails() {
    let signs = tensor![[1.0, 1.0], [-1.0, -1.0]].reshape([2, 2, 1, 1]);
    for order in [2, 40] {
        assert_raises(ErrorKind::Linalg, &["cholesky", "[1, 0]", "positive definite"], || {
            (&signs * eye(order)).cholesky()
        });
    }
}

#[test]
fn the_exponential_is_accurate_for_large_and_lopsided_matrices() {
    let angle: f64 = 100.0;
    let rotation = tensor![[angle.cos(), -angle.sin()], [angle.sin(), angle.cos()]];
    assert_near(&tensor![[0.0, -angle], [angle, 0.0]].matrix_exp(), &rotation, 1e-13);

    let e = 1.0_f64.exp();
    let lopsided = tensor![[1.0, 1e10], [0.0, -1.0]].matrix_exp();
    assert_near(&lopsided.diagonal(), &tensor![e, 1.0 / e], 1e-13);
    assert_eq!((eye(2) * -1e300).matrix_exp(), eye(2) * 0.0);

    let a = normal(1, &[30, 30]) + normal(1, &[30, 30]).t();
    let (w, v) = a.eigh();
    assert_near(&a.matrix_exp(), &(&v * w.exp()).matmul(&v.t()), 1e-12);
    for scale in [1e-100, 1.0, 1e100] {
        assert_near(&jvp(Tensor::matrix_exp, &a, &(&a * scale)).1, &(a.matmul(&a.matrix_exp()) * scale), 1e-12);
    }
    assert_curvature(|t| (t * eye(2)).matrix_exp().trace(), 0.0, 2.0);
}

#[test]
fn pinv_meets_the_penrose_conditions_at_every_rank() {
    for (rows, columns, rank) in [(5, 3, 3), (3, 5, 3), (4, 4, 2), (20, 12, 5), (2, 3, 0)] {
        let a = normal(1, &[rows, rank]).matmul(&normal(2, &[rank, columns]));
        let p = a.pinv();
        assert_near(&a.matmul(&p).matmul(&a), &a, 1e-11);
        assert_near(&p.matmul(&a).matmul(&p), &p, 1e-11);
        assert_near(&a.matmul(&p).t(), &a.matmul(&p), 1e-11);
        assert_near(&p.matmul(&a).t(), &p.matmul(&a), 1e-11);
        assert_near(&a.lstsq(&normal(3, &[rows])), &p.matmul(&normal(3, &[rows])), 1e-11);
        assert_near(&((&a * 1e200).pinv() * 1e200), &p, 1e-11);
    }
    assert_eq!(Tensor::zeros([0, 3], DType::F64).pinv().shape(), [3, 0]);
}

#[test]
fn lstsq_is_accurate_for_an_ill_conditioned_fit() {
    let powers = Tensor::linspace(0.0, 1.0, 50).unsqueeze(1).pow(Tensor::arange(0..12));
    let coefficients = normal(1, &[12]);
    assert_near(&powers.lstsq(&powers.matmul(&coefficients)), &coefficients, 1e-7);
}

#[test]
fn pinv_has_its_derivatives_at_repeated_singular_values_and_at_low_rank() {
    let normal_equations = |a: &Tensor| a.t().matmul(a).solve(&a.t());
    for a in [eye(2), eye(3).narrow(1, 0, 2), normal(1, &[3, 2])] {
        assert_close(&jacfwd(jacrev(Tensor::pinv)).call(&a), &jacfwd(jacrev(normal_equations)).call(&a));
    }
    // The pseudo-inverse of u vᵀ is v uᵀ / (|u|² |v|²).
    let general = |(u, v): &(Tensor, Tensor)| u.outer(v).pinv();
    let rank_one = |(u, v): &(Tensor, Tensor)| v.outer(u) / (u.norm_squared() * v.norm_squared());
    let at = (normal(2, &[3]), normal(3, &[4]));
    assert_close(&jacrev(jacfwd(general)).call(&at).ravel(), &jacrev(jacfwd(rank_one)).call(&at).ravel());
}

/// Every entry within a relative `tolerance`, however small it is.
#[track_caller]
fn assert_within(actual: &Tensor, expected: &[f64], tolerance: f64) {
    let actual = actual.to_dtype(DType::F64).to_vec::<f64>();
    let close = |(a, e): (&f64, &f64)| (a - e).abs() <= tolerance * e.abs();
    assert!(actual.len() == expected.len() && actual.iter().zip(expected).all(close), "{actual:?} is not {expected:?}");
}

/// Rounding the entries moves no singular value by as much as ε times the number of rows.
#[test]
fn a_line_fit_far_from_the_origin_keeps_its_intercept() {
    for (rows, start, dtype) in [(120, 1990.0, DType::F32), (4000, 30_000.0, DType::F32), (4000, 1e8, DType::F64)] {
        let x = (Tensor::arange(0..rows).to_dtype(DType::F64) / 4.0 + start).to_dtype(dtype);
        let (design, exact) = (Tensor::stack(&[x.ones_like(), x.clone()], 1), 300.0 + 2.0 * x);
        assert_within(&design.lstsq(&exact), &[300.0, 2.0], 1e-2);
        assert_within(&jit(Tensor::lstsq).call(&design, &exact), &[300.0, 2.0], 1e-2);
        assert_within(&design.t().pinv().t().matmul(&design).diagonal(), &[1.0, 1.0], 1e-2);
    }
}

#[test]
fn rounding_does_not_raise_the_rank() {
    for dtype in [DType::F32, DType::F64] {
        for (rows, columns, rank) in [(2, 2, 1), (3, 2, 1), (2000, 3, 2), (3, 2000, 1), (40, 40, 20)] {
            let a = normal(1, &[rows, rank]).to_dtype(dtype).matmul(&normal(2, &[rank, columns]).to_dtype(dtype));
            assert_within(&(a.pinv().t() * &a).sum(), &[rank as f64], 1e-3);
        }
        let twice_the_same = Tensor::ones([20_000, 2], dtype) * 0.1;
        assert_within(&twice_the_same.lstsq(&Tensor::ones([20_000], dtype)), &[5.0, 5.0], 1e-6);
    }
}

#[test]
fn the_exponential_keeps_a_slow_rate_beside_a_fast_one() {
    // A chain of decays. The diagonal of the exponential of a triangle is the exponential of its diagonal.
    let slow = (-0.3_f64).exp();
    for fast in [1e4, 1e16, 1e200] {
        for rates in [tensor![[-0.3, 0.0], [0.3, -fast]], tensor![[-0.3, 0.0], [fast, -fast]]] {
            let expected = [slow, rates.at(1).at(0).item::<f64>() * slow / (fast - 0.3)];
            assert_within(&rates.matrix_exp().select(1, 0), &expected, 1e-13);
            assert_within(&jit(Tensor::matrix_exp).call(&rates.t()).at(0), &expected, 1e-13);
            assert_within(
                &(&rates * gradstack::num_complex::c64(1.0, 1.0)).matrix_exp().at(0).at(0).abs(),
                &[slow],
                1e-13,
            );
            assert_within(&grad(|a: &Tensor| a.matrix_exp().at(0).at(0)).call(&rates).at(0).at(0), &[slow], 1e-13);
        }
    }
    // Neither of these is triangular: a slow rotation beside a fast decay, and a fast state that leads back.
    let beside = tensor![[0.0, -1.0, 0.0], [1.0, 0.0, 0.0], [1.0, 1.0, -1e16]].matrix_exp();
    assert_within(&beside.select(1, 0).narrow(0, 0, 2), &[1_f64.cos(), 1_f64.sin()], 1e-13);
    assert_within(&tensor![[-0.6, 0.5e16], [0.6, -1e16]].matrix_exp().at(0).at(0), &[slow], 1e-13);

    let survivors = |t: &Tensor| (t * tensor![[-0.3, 0.0], [0.3, -1e16]]).matrix_exp().at(0).at(0);
    let line = [1.0, 0.0, 0.0, 0.0].map(Tensor::scalar);
    assert_within(&gradstack::taylor(survivors, &Tensor::scalar(1.0), &line).1[3], &[0.0081 * slow], 1e-12);
}
