//! Inputs of the kinds that users of other differentiation libraries report. A result is right, or it is NaN or
//! an error; where a test wants a value, one exists.

use gradstack::{implicit, prelude::*, random::Key};

use crate::common::assert_close;

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

/// Every entry within a relative `tolerance`, however small it is.
#[track_caller]
fn assert_within(actual: &Tensor, expected: &[f64], tolerance: f64) {
    let actual = actual.to_vec::<f64>();
    let close = |(a, e): (&f64, &f64)| (a - e).abs() <= tolerance * e.abs();
    assert!(actual.len() == expected.len() && actual.iter().zip(expected).all(close), "{actual:?} is not {expected:?}");
}

/// The scalar is `expected` or NaN, or there is an error.
#[track_caller]
fn assert_right_or_loud(compute: impl FnOnce() -> Tensor, expected: f64) {
    if let Ok(actual) = catch(compute).map(|actual| actual.item::<f64>()) {
        let is_right = actual == expected || (actual / expected - 1.0).abs() < 1e-6;
        assert!(is_right || actual.is_nan(), "{actual} is neither {expected} nor NaN");
    }
}

/// The gradient in both modes, eager and compiled.
#[track_caller]
pub fn assert_gradient(f: impl Fn(&Tensor) -> Tensor, x: &Tensor, expected: &Tensor) {
    assert_close(&grad(&f).call(x), expected);
    assert_close(&jacfwd(&f).call(x), expected);
    assert_close(&jit(grad(&f)).call(x), expected);
    assert_close(&jit(jacfwd(&f)).call(x), expected);
}

// No plausible wrong number.

#[test]
fn the_slope_of_an_unconverged_root_is_right_or_loud() {
    let square_root = |steps: usize| {
        let newton = move |a: &Tensor| for_loop(steps, a, |_, x| (x + a / x) / 2.0);
        grad(move |a: &Tensor| implicit::root(a, |x: &Tensor, a| x.square() - a, newton))
    };
    let a = Tensor::scalar(400.0);
    assert_close(&square_root(20).call(&a), &Tensor::scalar(0.025));
    // Two steps reach 101, and the root is 20.
    assert_right_or_loud(|| square_root(2).call(&a), 0.025);
}

#[test]
fn the_curvature_of_a_squared_norm_at_zero_is_right_or_loud() {
    let (f, origin) = (|x: &Tensor| x.norm().square(), tensor![0.0, 0.0]);
    assert_close(&grad(f).call(&origin), &origin);
    assert_right_or_loud(|| hessian(f).call(&origin).slice(s![0, 0]), 2.0);
    assert_right_or_loud(|| jacrev(jacrev(f)).call(&origin).slice(s![0, 0]), 2.0);
    assert_right_or_loud(|| jacfwd(jacfwd(f)).call(&origin).slice(s![0, 0]), 2.0);
}

#[test]
fn the_slope_of_tanh_keeps_its_digits_in_the_tails() {
    // 1 / cosh² 25
    let (x, expected) = (tensor![25.0, -25.0], [7.714999391855671e-22; 2]);
    assert_within(&vmap(grad(Tensor::tanh)).call(&x), &expected, 1e-9);
    assert_within(&jvp(Tensor::tanh, &x, &x.ones_like()).1, &expected, 1e-9);
}

#[test]
fn the_mixed_second_derivative_of_a_power_at_a_zero_base_is_right_or_loud() {
    // It is aᵇ⁻¹ (1 + b ln a).
    let (f, point) = (|p: &Tensor| p.at(0).pow(p.at(1)), tensor![0.0, 1.0]);
    assert_close(&grad(f).call(&point), &tensor![1.0, 0.0]);
    assert_right_or_loud(|| hessian(f).call(&point).slice(s![0, 1]), -INF);
    assert_right_or_loud(|| hessian(f).call(&point).slice(s![1, 0]), -INF);
}

#[test]
fn a_descent_step_leaves_a_key_whole_or_is_refused() {
    #[derive(Tree)]
    struct Noisy {
        weight: Tensor,
        key: Key,
    }
    let noisy = Noisy { weight: tensor![1.0, 2.0], key: Key::new((1 << 60) + 1) };
    let slopes = grad(|noisy: &Noisy| noisy.weight.square().sum()).call(&noisy);
    if let Ok(next) = catch(|| noisy.zip_leaves(&slopes, |p, g| p - 0.25 * g)) {
        assert_close(&next.weight, &tensor![0.5, 1.0]);
        assert_eq!(next.key, noisy.key);
    }
}

#[test]
fn a_root_is_checked_whatever_the_solver_the_mode_and_the_scale_of_its_equation() {
    use implicit::{Dense, Gmres};
    for (scale, dtype) in [(1e-12, DType::F64), (1e12, DType::F64), (1.0, DType::F32)] {
        let residual = |x: &Tensor, a: &Tensor| (x.square() - a) * scale;
        let newton = |a: &Tensor| for_loop(5, a, |_, x| (x + a / x) / 2.0);
        let dense = |a: &Tensor| implicit::root(a, residual, newton);
        let matrix_free = |a: &Tensor| Gmres::default().root(a, residual, newton);
        let a = tensor![4.0, 400.0].to_dtype(dtype);
        for f in [&dense as &dyn Fn(&Tensor) -> Tensor, &matrix_free] {
            for slopes in [vmap(grad(f)).call(&a), vmap(jacfwd(f)).call(&a), jit(vmap(grad(f))).call(&a)] {
                assert_within(&slopes.at(0), &[0.25], 1e-5);
                assert!(slopes.at(1).isnan().item::<bool>());
            }
        }
        let unchecked = |a: &Tensor| Dense::default().residual_tolerance(INF).root(a, residual, newton);
        let lenient = |a: &Tensor| Gmres::default().residual_tolerance(0.5).root(a, residual, newton);
        let expected = (0.5 / newton(&a)).to_vec();
        assert_within(&vmap(grad(unchecked)).call(&a), &expected, 1e-5);
        assert_within(&vmap(grad(lenient)).call(&a), &expected, 1e-5);
    }
}

#[test]
fn no_norm_has_a_finite_curvature_at_its_kink() {
    let norms: [fn(&Tensor) -> Tensor; 4] =
        [|x| x.at(0).hypot(x.at(1)), |x| x.norm_p(3.0), |x| x.std(1), |x| x.unsqueeze(0).norm_dim(1).sum()];
    for norm in norms {
        let (f, origin) = (|x: &Tensor| norm(x).square(), tensor![0.0, 0.0]);
        assert_gradient(norm, &origin, &origin);
        for curvature in [hessian(f).call(&origin), jacrev(jacrev(f)).call(&origin), jit(hessian(f)).call(&origin)] {
            assert!(curvature.diagonal().isnan().all().item::<bool>(), "{curvature}");
        }
    }
}

#[test]
fn the_derivatives_of_tanh_keep_their_digits_everywhere() {
    for (dtype, reach, tolerance) in [(DType::F64, 300.0, 1e-11), (DType::F32, 40.0, 1e-4)] {
        let x = (Tensor::linspace(-1.0, 1.0, 1000).pow(3) * reach).to_dtype(dtype);
        let slope = x.to_dtype(DType::F64).cosh().pow(-2);
        let curvature = -2.0 * x.to_dtype(DType::F64).tanh() * &slope;
        assert_within(&vmap(grad(Tensor::tanh)).call(&x), &slope.to_vec(), tolerance);
        assert_within(&jit(vmap(jacfwd(Tensor::tanh))).call(&x), &slope.to_vec(), tolerance);
        assert_within(&vmap(hessian(Tensor::tanh)).call(&x), &curvature.to_vec(), tolerance);
    }
}

#[test]
fn the_mixed_derivatives_of_a_power_at_a_zero_base_are_their_limits() {
    let f = |p: &Tensor| p.at(0).pow(p.at(1));
    for (exponent, by_base, mixed) in [(1.0, 0.0, -INF), (1.5, INF, 0.0), (2.0, 2.0, 0.0), (3.0, 0.0, 0.0)] {
        let (point, expected) = (tensor![0.0, exponent], tensor![[by_base, mixed], [mixed, 0.0]]);
        assert_eq!(hessian(f).call(&point), expected);
        assert_eq!(jacfwd(jacfwd(f)).call(&point), expected);
        let reverse = jacrev(jacrev(f)).call(&point);
        assert!((reverse.equal(&expected) | reverse.isnan()).all().item::<bool>(), "{reverse}");
    }
    let third = jacfwd(hessian(f)).call(&tensor![0.0, 2.0]);
    [s![0, 0, 1], s![0, 1, 0], s![1, 0, 0]].into_iter().for_each(|at| assert_right_or_loud(|| third.slice(at), -INF));
}

#[test]
fn a_key_survives_any_arithmetic_on_its_model() {
    let model = (tensor![1.0, 2.0], Key::new((1 << 60) + 1));
    let step = |model: &(Tensor, Key)| {
        let slopes = grad(|model: &(Tensor, Key)| model.0.square().sum()).call(model);
        slopes.zip_leaves(&model.map_leaves(|p| p * 0.5), |g, p| p - 0.125 * g)
    };
    assert_eq!(step(&model), (tensor![0.25, 0.5], model.1.clone()));
    assert_eq!(jit(step).call(&model), step(&model));
}

// No NaN and no refusal where there is a value.

/// This limits how the tests below may be met: a zero that arithmetic happened to give is no mask.
#[test]
fn a_computed_zero_times_an_infinite_slope_is_never_silently_zero() {
    let zero = Tensor::scalar(0.0);
    let functions: [fn(&Tensor) -> Tensor; 3] = [
        |x| x.sqrt().square(),
        |x| x.sqrt().reshape([1]).dot(&x.sqrt().reshape([1])),
        |x| Tensor::stack(&[x.log(), x.zeros_like()], 0).softmax(0).at(0),
    ];
    for f in functions {
        assert_right_or_loud(|| grad(f).call(&zero), 1.0);
        assert_right_or_loud(|| jacfwd(f).call(&zero), 1.0);
    }
}

#[test]
fn a_failed_root_that_is_masked_out_contributes_nothing() {
    let root_or_zero = |a: &Tensor| {
        let x = implicit::root(a, |x: &Tensor, a| x.square() - a, Tensor::sqrt);
        x.isnan().if_else(0.0, x)
    };
    assert_gradient(root_or_zero, &Tensor::scalar(-1.0), &Tensor::scalar(0.0));
    assert_gradient(|a| vmap(root_or_zero).call(a).sum(), &tensor![4.0, -1.0], &tensor![0.25, 0.0]);
}

#[test]
fn a_last_carry_that_is_dropped_contributes_nothing() {
    // The carries are 9, 2, 1 and then NaN, or a zero with an infinite slope.
    for last in [3.0, 1.0] {
        let f = |start: &Tensor| scan(start, &tensor![5.0, 1.0, last], |c, x| ((c - x).sqrt(), c.clone())).1.sum();
        assert_gradient(f, &Tensor::scalar(9.0), &Tensor::scalar(1.375));
    }
}

#[test]
fn an_attention_row_with_no_key_contributes_nothing_once_masked_out() {
    let allowed = tensor![[true, true], [false, false]];
    let attend = |q: &Tensor, v: &Tensor| {
        let scores = q.matmul(&tensor![[1.0, -1.0]]).masked_fill(&!&allowed, -INF);
        allowed.any_dim(Keep(1)).if_else(scores.softmax(1).matmul(v), 0.0).sum()
    };
    let (q, v) = (tensor![[0.0], [1.0]], tensor![[5.0], [1.0]]);
    assert_gradient(|q| attend(q, &v), &q, &tensor![[2.0], [0.0]]);
    assert_gradient(|v| attend(&q, v), &v, &tensor![[0.5], [0.5]]);
}

#[test]
fn a_masked_row_of_nan_features_stays_out_of_the_weights_gradient() {
    let (features, known) = (tensor![[1.0, 2.0], [NAN, 7.0], [3.0, -1.0]], tensor![true, false, true]);
    let loss = |w: &Tensor| known.if_else(features.matmul(w).square(), 0.0).sum();
    assert_gradient(loss, &tensor![1.0, 1.0], &tensor![18.0, 8.0]);
}

#[test]
fn an_entry_that_a_slice_an_index_or_topk_leaves_out_contributes_nothing() {
    let (x, expected) = (tensor![0.0, 2.0, 4.0], tensor![0.0, 0.5, 0.25]);
    assert_gradient(|x| x.log().slice(s![1..]).sum(), &x, &expected);
    assert_gradient(|x| x.log().gather(0, &tensor![2_i64, 1]).sum(), &x, &expected);
    assert_gradient(|x| x.log().topk(2, 0, true).0.sum(), &x, &expected);
}

#[test]
fn nan_padding_that_is_masked_after_a_scan_or_a_running_sum_contributes_nothing() {
    let (series, w) = (tensor![1.0, 2.0, 4.0, NAN, NAN], Tensor::scalar(3.0));
    let total = |states: Tensor| series.isnan().if_else(0.0, states).sum();
    assert_gradient(|w| total((w * &series).cumsum(0)), &w, &Tensor::scalar(11.0));

    // The states are 1, w + 2 and w² + 2w + 4.
    let filter = |w: &Tensor| scan(&Tensor::scalar(0.0), &series, |h, x| (w * h + x, w * h + x)).1;
    assert_gradient(|w| total(filter(w)), &w, &Tensor::scalar(9.0));
}

#[test]
fn an_infinite_slope_stays_in_its_own_entry_of_a_jacobian() {
    let f = |x: &Tensor| Tensor::stack(&[x.at(0).sqrt(), 3.0 * x.at(0) + x.at(1).square()], 0);
    let (x, expected) = (tensor![0.0, 2.0], tensor![[INF, 0.0], [3.0, 4.0]]);
    assert_eq!(jacrev(f).call(&x), expected);
    assert_eq!(jacfwd(f).call(&x), expected);
    assert_eq!(jit(jacrev(f)).call(&x), expected);
    assert_eq!(jit(jacfwd(f)).call(&x), expected);
}

#[test]
fn a_flat_stretch_has_slope_zero_in_forward_mode_whatever_follows_it() {
    assert_gradient(|x| x.relu().sqrt(), &Tensor::scalar(-2.0), &Tensor::scalar(0.0));
    let x = tensor![-2.0, 4.0];
    assert_close(&jvp(|x: &Tensor| x.relu().sqrt(), &x, &x.ones_like()).1, &tensor![0.0, 0.25]);
}

#[test]
fn entropy_has_a_gradient_when_a_class_is_ruled_out() {
    let entropy = |p: Tensor| -p.xlogy(&p).sum();
    let (ln, allowed) = (f64::ln, tensor![true, true, false]);
    let expected = tensor![ln(4.0) - 1.0, ln(4.0 / 3.0) - 1.0, 0.0];
    assert_gradient(|p| entropy(allowed.if_else(p, 0.0)), &tensor![0.25, 0.75, 0.5], &expected);

    // The probabilities are ¼, ¾ and 0 again.
    let slope = 3.0 / 16.0 * ln(3.0);
    assert_gradient(|logits| entropy(logits.softmax(0)), &tensor![0.0, ln(3.0), -INF], &tensor![slope, -slope, 0.0]);
}

#[test]
fn a_product_of_finite_factors_with_a_zero_among_them_is_zero() {
    let x = Tensor::arange(0..100).to_dtype(DType::F32);
    assert_eq!(x.prod().item::<f32>(), 0.0);
    assert_eq!(grad(Tensor::prod).call(&x).to_vec::<f32>()[1..], [0.0; 99]);
    assert_eq!(jit(Tensor::prod).call(&x).item::<f32>(), 0.0);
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
fn a_factor_zero_or_infinity_decides_a_product_unless_it_meets_the_other() {
    let rows = tensor![[1e200, 1e200, 0.0], [1e-200, -1e-200, INF], [INF, 1.0, 0.0], [NAN, 1.0, 0.0]];
    for products in [rows.prod_dim(1), rows.cumprod(1).select(1, 2)] {
        assert_eq!(products.slice(s![..2]), tensor![0.0, -INF]);
        assert!(products.slice(s![2..]).isnan().all().item::<bool>());
    }
    assert_gradient(Tensor::prod, &tensor![0.0, 1e200, 1e200, 1e200], &tensor![INF, 0.0, 0.0, 0.0]);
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
