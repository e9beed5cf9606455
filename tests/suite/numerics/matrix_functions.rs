//! Functions of symmetric and Hermitian matrices and the polar decomposition, where eigenvalues meet.

use approx::relative_eq;
use gradstack::num_complex::c64;
use gradstack::random::Key;
use gradstack::{ErrorKind, laplacian, prelude::*, taylor};

use crate::common::{assert_close, assert_raises};

type Map<'a> = &'a dyn Fn(&Tensor) -> Tensor;

fn symmetric(seed: u64) -> Tensor {
    let a = Key::new(seed).normal([3, 3], DType::F64);
    &a + a.t()
}

fn with_eigenvalues(values: [f64; 3]) -> Tensor {
    let turn = symmetric(0).qr().0;
    let a = (&turn * tensor![values[0], values[1], values[2]]).matmul(&turn.t());
    0.5 * (&a + a.t())
}

/// The value, and the first two derivatives along a line, in forward and in reverse mode.
fn derivatives(f: Map, a: &Tensor) -> Vec<Tensor> {
    let [e, weights] = [1, 2].map(|seed| symmetric(seed).to_dtype(a.dtype()));
    let gradient = grad(|a: &Tensor| (f(&(0.5 * (a + a.t()))) * &weights).sum());
    let (first, second) = jvp(|a: &Tensor| jvp(f, a, &e).1, a, &e);
    let twice_back = grad(|a: &Tensor| (gradient.call(a) * &e).sum()).call(a);
    vec![f(a), first, second, gradient.call(a), twice_back]
}

/// Each is within `tolerance` of its largest entry.
#[track_caller]
fn assert_agree(found: &[Tensor], expected: &[Tensor], tolerance: f64) {
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        let (found, allowed) = (found.to_dtype(DType::F64), tolerance * expected.abs().amax().item::<f64>());
        assert!(relative_eq!(found, expected, epsilon = allowed), "result {at} is {found:?}, and not {expected:?}");
    }
}

#[test]
fn matrix_functions_are_smooth_at_repeated_eigenvalues() {
    let (eye, e) = (Tensor::eye(2, DType::F64), tensor![[1.0, 2.0], [2.0, -3.0]]);
    let log = |t: &Tensor| (&eye + t * &e).matrix_log();
    assert_close(&jacrev(log).call(&Tensor::scalar(0.0)), &e);
    assert_close(&jacfwd(jacrev(log)).call(&Tensor::scalar(0.0)), &-e.matmul(&e));

    let (_, turn) = jvp(|f: &Tensor| f.matrix_polar().0, &eye, &tensor![[0.0, 1.0], [0.0, 0.0]]);
    assert_close(&turn, &tensor![[0.0, 0.5], [-0.5, 0.0]]);
}

#[test]
fn no_gap_between_eigenvalues_loses_digits() {
    for gap in [0.0, 1e-14, 1e-8, 1e-3, 0.03, 0.1, 0.3, 3.0] {
        for values in [[1.0, 1.0 + gap, 1.0 + 2.5 * gap], [0.3, 2.0, 2.0 + gap]] {
            let a = with_eigenvalues(values);
            let same: [(Map, Map); 4] = [
                (&|a| a.matrix_function(Tensor::exp), &Tensor::matrix_exp),
                (&|a| a.matrix_pow(-1), &Tensor::inv),
                (&|a| a.matrix_pow(0.5), &Tensor::matrix_sqrt),
                (&|a| a.matrix_log().matrix_exp().matmul(a), &|a| a.matmul(a)),
            ];
            for (f, reference) in same {
                assert_agree(&derivatives(f, &a), &derivatives(reference, &a), 1e-11);
            }
            let single = derivatives(&|a| a.matrix_pow(-1), &a.to_dtype(DType::F32));
            assert_agree(&single, &derivatives(&Tensor::inv, &a), 1e-4);
        }
    }
}

#[test]
fn the_scale_of_a_matrix_and_of_a_function_does_not_matter() {
    for scale in [1e-40, 1e-8, 1e9, 1e40] {
        let a = scale * with_eigenvalues([1.0, 1.0 + 1e-9, 5.0]);
        assert_agree(&derivatives(&|a| a.matrix_pow(-1), &a), &derivatives(&Tensor::inv, &a), 1e-11);
    }
    let a = with_eigenvalues([0.0, 1e-3, 0.2]);
    let steep = derivatives(&|a| a.matrix_function(|x| (100.0 * x).exp()), &a);
    assert_agree(&steep, &derivatives(&|a| (100.0 * a).matrix_exp(), &a), 1e-10);

    // The function's own values have lost their digits, but its derivatives need not.
    let a = with_eigenvalues([0.0, 1e-12, 1e-9]);
    let cancelling = derivatives(&|a| a.matrix_function(|x| x.exp() - 1.0), &a);
    assert_agree(&cancelling[1..], &derivatives(&Tensor::matrix_exp, &a)[1..], 1e-11);
}

#[test]
fn a_kink_or_a_jump_between_close_eigenvalues_is_seen() {
    for scale in [1.0, 1e-9, 1e-20] {
        let a = scale * with_eigenvalues([-1.0, 2.0, 2.0]);
        let sign = |a: &Tensor| (0.5 * (a + a.t())).matrix_polar().0;
        assert_agree(&derivatives(&|a| a.matrix_function(Tensor::sign), &a), &derivatives(&sign, &a), 1e-11);
        let magnitude = derivatives(&|a| a.matrix_function(Tensor::abs), &a);
        assert_agree(&magnitude, &derivatives(&|a| sign(a).matmul(a), &a), 1e-11);
    }
}

#[test]
fn orders_past_the_second_are_right_too() {
    let (eye, e) = (Tensor::eye(3, DType::F64), symmetric(3));
    let line = [e.clone(), Tensor::symbolic_zero(), Tensor::symbolic_zero(), Tensor::symbolic_zero()];
    let fourth_power = e.matmul(&e).matmul(&e).matmul(&e);
    assert_close(&taylor(Tensor::matrix_log, &eye, &line).1[3], &(-6.0 * &fourth_power));
    assert_close(&taylor(Tensor::matrix_sqrt, &eye, &line).1[3], &(-15.0 / 16.0 * &fourth_power));

    let a = with_eigenvalues([1.0, 1.0, 3.0]);
    assert_agree(&taylor(|a: &Tensor| a.matrix_pow(-1), &a, &line).1, &taylor(Tensor::inv, &a, &line).1, 1e-10);
    let strain = |f: &Tensor| f.t().matmul(f).matrix_log().trace();
    assert_close(&laplacian(strain).call(&a), &laplacian(|f: &Tensor| 2.0 * f.slogdet().1).call(&a));
}

#[test]
fn what_the_function_captures_has_derivatives() {
    let both = |(a, p): &(Tensor, Tensor)| (a.matrix_pow(p.at(0)) * symmetric(4)).sum() * p.at(1);
    let reference =
        |(a, p): &(Tensor, Tensor)| ((p.at(0) * a.matrix_log()).matrix_exp() * symmetric(4)).sum() * p.at(1);
    let point = (with_eigenvalues([2.0, 2.0, 3.0]), tensor![1.3, 0.7]);
    let expected = hessian(reference).call(&point).leaves();
    assert_agree(&hessian(both).call(&point).leaves(), &expected, 1e-10);
    assert_agree(&jit(jacrev(grad(both))).call(&point).leaves(), &expected, 1e-10);

    let scaled = |rate: &Tensor| point.0.matrix_function(|x| (rate * x).exp()).trace();
    let exact = |rate: &Tensor| (rate * &point.0).matrix_exp().trace();
    assert_close(&vmap(grad(scaled)).call(&tensor![0.0, 0.5]), &vmap(grad(exact)).call(&tensor![0.0, 0.5]));
}

#[test]
fn a_matrix_that_is_masked_out_adds_no_nan() {
    let eye = Tensor::eye(3, DType::F64);
    let batch = Tensor::stack(&[eye.clone(), -&eye, eye.zeros_like()], 0);
    let functions: [(Map, f64); 3] =
        [(&Tensor::matrix_log, 1.0), (&Tensor::matrix_sqrt, 0.5), (&|a| a.matrix_polar().1, 1.0)];
    for (f, slope) in functions {
        let expected = Tensor::stack(&[slope * &eye, eye.zeros_like(), eye.zeros_like()], 0);
        let gradient = grad(|a: &Tensor| f(a).at(0).trace());
        assert_close(&gradient.call(&batch), &expected);
        assert_close(&jit(&gradient).call(&batch), &expected);
    }
}

#[test]
fn a_semidefinite_matrix_has_a_root_and_an_indefinite_one_has_none() {
    for seed in 0..8 {
        let v = symmetric(seed).at(0);
        for root in [v.outer(&v).matrix_sqrt(), v.outer(&v).matrix_pow(0.5)] {
            assert_agree(&[root.matmul(&root)], &[v.outer(&v)], 1e-13);
        }
    }
    assert!(with_eigenvalues([-1e-9, 1.0, 2.0]).matrix_sqrt().isnan().all().item::<bool>());
}

#[test]
fn empty_matrices_and_batches_keep_their_shape() {
    for shape in [[0, 2, 2], [2, 0, 0], [2, 1, 1]] {
        let all = |a: &Tensor| a.matrix_sqrt() + a.matrix_log() + a.matrix_polar().1;
        let a = Tensor::ones(shape, DType::F64);
        assert_close(&hvp(|a: &Tensor| all(a).sum(), &a, &a), &(-1.25 * &a));
    }
}

#[test]
fn misuse_is_named() {
    let (eye, wide) = (Tensor::eye(2, DType::F64), Tensor::ones([2, 3], DType::F64));
    assert_raises(ErrorKind::Shape, &["matrix_log", "square"], || wide.matrix_log());
    assert_raises(ErrorKind::Shape, &["matrix_polar", "matrix"], || wide.at(0).matrix_polar());
    assert_raises(ErrorKind::DType, &["matrix_sqrt", "i64"], || Tensor::eye(2, DType::I64).matrix_sqrt());
    assert_raises(ErrorKind::Shape, &["matrix_pow", "scalar"], || eye.matrix_pow(tensor![1.0, 2.0]));
    assert_raises(ErrorKind::DType, &["matrix_function", "bool"], || eye.matrix_function(|x| x.gt(0.0)));
}

/// Each function, with one that does the same to any matrix that is near enough.
fn with_references(check: impl Fn(Map, Map)) {
    check(&|a| a.matrix_function(Tensor::exp), &Tensor::matrix_exp);
    check(&|a| a.matrix_pow(-1), &Tensor::inv);
    check(&|a| a.matrix_log().matrix_exp().matmul(a), &|a| a.matmul(a));
    check(&|a| a.matrix_sqrt().matrix_power(4), &|a| a.matmul(a));
    check(&|a| a.matrix_polar().0.matmul(&a.matrix_polar().1).matmul(a), &|a| a.matmul(a));
}

#[test]
fn a_matrix_that_is_far_from_symmetric_is_refused() {
    let (sin, cos) = 0.5_f64.sin_cos();
    let all = [
        tensor![[cos, -sin], [sin, cos]],
        tensor![[1.0, 1.0], [0.0, 1.0]],
        tensor![[1.0, 1e-8], [-1e-8, 1.0]],
        tensor![[1.0_f32, 1e-3], [0.0, 1.0]],
        tensor![[1e12, 0.0, 0.0], [0.0, 1.0, 1.0], [0.0, 0.0, 1.0]],
        tensor![[c64(2.0, 0.0), c64(0.0, 1.0)], [c64(0.0, 1.0), c64(2.0, 0.0)]],
        tensor![[c64(1.0, 1.0)]],
    ];
    let functions: [Map; 4] =
        [&|a| a.matrix_log(), &|a| a.matrix_sqrt(), &|a| a.matrix_pow(2), &|a| a.matrix_function(Tensor::exp)];
    for f in functions {
        for a in &all {
            assert_raises(ErrorKind::Linalg, &["not symmetric"], || f(a));
        }
        let batch = Tensor::stack(&[Tensor::eye(2, DType::F64), all[1].clone()], 0);
        assert_raises(ErrorKind::Linalg, &["not symmetric"], || jit(f).call(&batch));
        assert_raises(ErrorKind::Linalg, &["not symmetric"], || jit(grad(|a: &Tensor| f(a).sum())).call(&all[0]));
    }
}

#[test]
fn a_matrix_that_is_symmetric_but_for_rounding_is_taken() {
    let a = with_eigenvalues([1e-4, 0.1, 1.0]);
    assert_agree(&[a.inv().matrix_log()], &[-a.matrix_log()], 1e-10);
    let x = Key::new(5).normal([500, 4], DType::F32);
    let covariance = (x.t() * x.select(1, 0).exp()).matmul(&x);
    assert_agree(&[covariance.matrix_sqrt().matrix_power(2)], &[covariance.to_dtype(DType::F64)], 1e-5);
}

fn noise(seed: u64, dtype: DType) -> Tensor {
    let parts = Key::new(seed).normal([2, 3, 3], DType::F64);
    if dtype.is_complex() { parts.at(0) + parts.at(1) * c64(0.0, 1.0) } else { parts.at(0) }
}

/// As `derivatives`, in directions that are not symmetric.
fn in_any_direction(f: Map, a: &Tensor) -> Vec<Tensor> {
    let [e, other, weights] = [1, 2, 3].map(|seed| noise(seed, a.dtype()));
    let gradient = grad(|a: &Tensor| (f(a) * &weights).real().sum());
    let (first, second) = jvp(|a: &Tensor| jvp(f, a, &e).1, a, &other);
    let twice_back = grad(|a: &Tensor| (gradient.call(a) * &e).real().sum()).call(a);
    let all = [f(a), first, second, gradient.call(a), jvp(&gradient, a, &e).1, twice_back];
    all.iter()
        .map(|x| if x.dtype().is_complex() { Tensor::stack(&[x.real(), x.imag()], 0) } else { x.clone() })
        .collect()
}

#[test]
fn derivatives_are_right_in_directions_that_are_not_symmetric() {
    let a = with_eigenvalues([1.0, 1.0, 3.0]);
    with_references(|f, reference| assert_agree(&in_any_direction(f, &a), &in_any_direction(reference, &a), 1e-11));
    // A step along the gradient of a symmetric loss must not lead to a refusal.
    let gradient = grad(|a: &Tensor| a.matrix_log().square().sum() + a.matrix_sqrt().trace()).call(&a);
    assert_eq!(gradient, gradient.t());
}

#[test]
fn a_hermitian_matrix_has_a_logarithm() {
    // The eigenvalues are 1 and 3.
    let density = tensor![[c64(2.0, 0.0), c64(0.0, 1.0)], [c64(0.0, -1.0), c64(2.0, 0.0)]];
    assert_close(&density.matrix_log().trace().real(), &Tensor::scalar(3_f64.ln()));
    let moment = |p: &Tensor| density.matrix_pow(p).trace().real();
    assert_close(&jit(grad(moment)).call(&Tensor::scalar(2.0)), &Tensor::scalar(9.0 * 3_f64.ln()));
    assert_agree(&[density.to_dtype(DType::C64).matrix_log().trace().real()], &[Tensor::scalar(3_f64.ln())], 1e-6);

    let turn = noise(4, DType::C128).qr().0;
    let a = (&turn * tensor![1.0, 1.0, 3.0]).matmul(&turn.adjoint());
    with_references(|f, reference| assert_agree(&in_any_direction(f, &a), &in_any_direction(reference, &a), 1e-11));
    let polar = |a: &Tensor| a.matrix_polar().0;
    let by_root = |a: &Tensor| a.matmul(&a.adjoint().matmul(a).matrix_pow(-0.5));
    let tall = |f: Map| in_any_direction(&|a| f(&a.narrow(1, 0, 2)).pad([0, 1], 0.0), &(&a + &turn));
    assert_agree(&tall(&polar), &tall(&by_root), 1e-11);
}

#[test]
fn the_root_of_a_singular_matrix_has_no_finite_slope() {
    // The sum below has the eigenvalue t, and √t is infinitely steep at 0. Rounding decides which `v` go wrong.
    let functions: [Map; 4] =
        [&Tensor::matrix_sqrt, &Tensor::matrix_log, &|a| a.matrix_pow(0.5), &|a| a.matrix_function(Tensor::sqrt)];
    for (last, dtype) in (1..=6).flat_map(|last| [(last, DType::F64), (last, DType::F32)]) {
        let (u, v) = (tensor![1.0, 2.0, 3.0], tensor![4.0, 5.0, f64::from(last)]);
        let (singular, zero) = ((u.outer(&u) + v.outer(&v)).to_dtype(dtype), Tensor::zeros([], dtype));
        let is_loud = |slope: Tensor| (slope.isnan() | slope.equal(f64::INFINITY)).item::<bool>();
        for function in functions {
            let slope = grad(|t: &Tensor| function(&(&singular + t * Tensor::eye(3, dtype))).trace());
            assert!(is_loud(slope.call(&zero)));
        }
        assert!(is_loud(
            jit(grad(|t: &Tensor| (&singular + t * Tensor::eye(3, dtype)).matrix_sqrt().trace())).call(&zero)
        ));
        assert!(!singular.matrix_log().trace().isfinite().item::<bool>());
        assert!(!grad(|a: &Tensor| a.matrix_polar().0.sum()).call(&singular).isfinite().all().item::<bool>());
    }
}

#[test]
fn a_tiny_eigenvalue_that_is_exact_keeps_its_slope() {
    let a = tensor![1.0, 1.0, 1e-20].diag();
    assert_close(&grad(|a: &Tensor| a.matrix_sqrt().trace()).call(&a), &tensor![0.5, 0.5, 0.5e10].diag());
    assert_close(&a.matrix_log().trace(), &Tensor::scalar(1e-20_f64.ln()));
}

#[test]
fn an_order_past_the_limit_is_refused() {
    let derivative = |f: Map, order: usize| {
        let mut line = vec![Tensor::symbolic_zero(); order];
        line[0] = Tensor::scalar(1.0);
        taylor(f, &Tensor::scalar(1.0), &line).1.remove(order - 1)
    };
    let a = with_eigenvalues([1.0, 2.0, 3.0]);
    assert_raises(ErrorKind::Value, &["matrix_log", "order 12, not 30"], || derivative(&|t| (t * &a).matrix_log(), 30));
    assert_raises(ErrorKind::Value, &["matrix_pow", "order 12, not 13"], || derivative(&|t| a.matrix_pow(t), 13));
    assert_close(&derivative(&|t| t.reshape([1, 1]).matrix_log().sum(), 8), &Tensor::scalar(-5040.0));
}
