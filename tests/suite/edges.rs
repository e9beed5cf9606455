//! Composed operations at infinities, extreme scales, zeros, ties and masked NaNs.

use std::f64::consts::{LN_2, SQRT_2};

use gradstack::modes::{NanCheck, with_mode};
use gradstack::num_complex::{c32, c64};
use gradstack::prelude::*;
use gradstack::{Attention, Conv, ErrorKind, Pool, laplacian};

use crate::reported_faults::assert_curvature;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

type Op<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// `f(x)` is `expected` to nearly all digits: directly, beside an ordinary example, and from a graph and
/// compiled code, which cannot look at their data.
#[track_caller]
fn assert_value(f: Op, x: &Tensor, expected: &[f64]) {
    let tolerance = if x.dtype() == DType::F32 { 1e-5 } else { 1e-13 };
    let batch = Tensor::stack(&[x.clone(), x.ones_like().cumsum(-1)], 0);
    let replayed = trace(f).call(&x.ones_like()).run(std::slice::from_ref(x)).unwrap().remove(0);
    let ways = [
        ("directly", f(x)),
        ("under vmap", vmap(f).call(&batch).at(0)),
        ("replayed", replayed),
        ("compiled", jit(f).call(x)),
    ];
    for (way, result) in ways {
        let actual = result.to_vec::<f64>();
        let is_near = |(a, e): (&f64, &f64)| {
            a == e || (a.is_nan() && e.is_nan()) || (e.is_finite() && (a - e).abs() <= tolerance * e.abs())
        };
        let agrees = actual.len() == expected.len() && actual.iter().zip(expected).all(is_near);
        assert!(agrees, "{way} at {x:?}: {actual:?} is not {expected:?}");
    }
}

/// The gradient of the sum of `f` at `x`, in both modes.
#[track_caller]
fn assert_slopes(f: Op, x: &Tensor, expected: &[f64]) {
    assert_value(&|x| jacrev(|x: &Tensor| f(x).sum()).call(x), x, expected);
    assert_value(&|x| jacfwd(|x: &Tensor| f(x).sum()).call(x), x, expected);
}

/// Scales whose squares leave the dtype's range.
const EXTREME_SCALES: [(DType, f64); 6] = [
    (DType::F32, 1e20),
    (DType::F32, 1e-30),
    (DType::F32, 5e37),
    (DType::F64, 1e200),
    (DType::F64, 1e-300),
    (DType::F64, 3e307),
];

#[test]
fn logsumexp_takes_infinities_and_wide_gaps() {
    let cases = [
        ([-INF, -INF, -INF], -INF, [0.0, 0.0, 0.0]),
        ([-INF, 1.0, 1.0], 1.0 + LN_2, [0.0, 0.5, 0.5]),
        ([1e300, 1e300, -1e308], 1e300, [0.5, 0.5, 0.0]),
        ([-2000.0, -1000.0, -INF], -1000.0, [0.0, 1.0, 0.0]),
        ([INF, 1000.0, -INF], INF, [1.0, 0.0, 0.0]),
        ([NAN, 0.0, 1.0], NAN, [NAN; 3]),
    ];
    for (x, value, slopes) in cases {
        let x = Tensor::from_vec(x.to_vec(), [3]).unwrap();
        assert_value(&Tensor::logsumexp, &x, &[value]);
        assert_slopes(&Tensor::logsumexp, &x, &slopes);
    }
    assert_value(&Tensor::logsumexp, &Tensor::zeros([0], DType::F64), &[-INF]);
    assert_curvature(|t| (t + tensor![-INF, -INF]).logsumexp(), 0.0, 0.0);
    assert_curvature(|t| (t * tensor![1.0, 0.0, 1.0] + tensor![0.0, 0.0, -INF]).logsumexp(), 0.0, 0.25);
    assert_curvature(|t| (t * tensor![1.0, 0.0]).logsumexp(), -1000.0, 0.0);
    assert_curvature(|t| (t * tensor![1.0, 0.0]).logsumexp(), 1000.0, 0.0);
}

#[test]
fn softmax_and_cross_entropy_take_infinities_and_wide_gaps() {
    let masked = tensor![1e30, 1e30, -INF];
    assert_value(&|x| x.softmax(0), &masked, &[0.5, 0.5, 0.0]);
    assert_slopes(&|x| x.softmax(0).at(0), &masked, &[0.25, -0.25, 0.0]);
    assert_value(&|x| x.log_softmax(0), &masked, &[-LN_2, -LN_2, -INF]);
    assert_slopes(&|x| x.cross_entropy(&Tensor::scalar(0)), &masked, &[-0.5, 0.5, 0.0]);

    let certain = tensor![INF, 1000.0];
    assert_value(&|x| x.softmax(0), &certain, &[1.0, 0.0]);
    assert_slopes(&|x| x.softmax(0).at(0), &certain, &[0.0, 0.0]);
    assert_value(&|x| x.cross_entropy(&Tensor::scalar(0)), &certain, &[0.0]);

    let wide = tensor![-1e5, 1e5];
    assert_value(&|x| x.cross_entropy(&Tensor::scalar(0)), &wide, &[2e5]);
    assert_slopes(&|x| x.cross_entropy(&Tensor::scalar(0)), &wide, &[-1.0, 1.0]);
    assert_value(&|x| x.softmax(0), &tensor![-INF, -INF], &[NAN, NAN]);
    assert_curvature(|t| (t * tensor![1.0, 0.0, 1.0] + tensor![0.0, 0.0, -INF]).log_softmax(0).at(0), 0.0, -0.25);
}

#[test]
fn activations_are_right_in_their_far_tails() {
    for (dtype, huge) in [(DType::F32, 1e30), (DType::F64, 1e300)] {
        let x = tensor![-INF, -huge, -999.0, 999.0, huge, INF].to_dtype(dtype);
        let rising: [Op; 5] =
            [&Tensor::silu, &Tensor::gelu, &Tensor::gelu_tanh, &Tensor::softplus, &|x| -(-x).logsigmoid()];
        for f in rising {
            assert_value(f, &x, &[0.0, 0.0, 0.0, 999.0, huge, INF]);
            assert_slopes(f, &x, &[0.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
            [-1e300, -999.0, 999.0, 1e300].into_iter().for_each(|x| assert_curvature(f, x, 0.0));
        }
    }
    assert_value(&Tensor::gelu, &tensor![-10.0], &[-7.619853024160526e-23]);
    assert_value(&Tensor::silu, &tensor![-100.0], &[-100.0 * (-100.0_f64).exp()]);
    assert_value(&Tensor::logsigmoid, &tensor![100.0], &[-(-100.0_f64).exp()]);
}

#[test]
fn norms_and_spreads_neither_overflow_nor_underflow() {
    for (dtype, scale) in EXTREME_SCALES {
        let x = (tensor![3.0, 4.0] * scale).to_dtype(dtype);
        assert_value(&Tensor::norm, &x, &[5.0 * scale]);
        assert_slopes(&Tensor::norm, &x, &[0.6, 0.8]);
        let cubic = 91.0_f64.cbrt();
        assert_value(&|x| x.norm_p(3.0), &x, &[cubic * scale]);
        assert_slopes(&|x| x.norm_p(3.0), &x, &[9.0 / cubic.powi(2), 16.0 / cubic.powi(2)]);
        assert_value(&|x| x.norm_p(-2.0), &x, &[2.4 * scale]);
        assert_value(&Tensor::mean, &x, &[3.5 * scale]);
        assert_slopes(&Tensor::mean, &x, &[0.5, 0.5]);

        let apart = (tensor![-4.0, 4.0] * scale).to_dtype(dtype);
        assert_value(&|x| x.std(1), &apart, &[4.0 * SQRT_2 * scale]);
        assert_slopes(&|x| x.std(0), &apart, &[-0.5, 0.5]);
        assert_slopes(&|x| x.var(0), &(&apart / 4.0), &[-scale, scale]);
        assert_value(&|x| x.layer_norm([2], None, None, 0.0), &apart, &[-1.0, 1.0]);
    }
    assert_value(&|x| x.var(0), &tensor![-1.2e154, 1.2e154], &[1.44e308]);
    assert_value(&|x| x.norm_p(2000.0), &tensor![3.0, 2.0], &[3.0]);
    assert_value(&Tensor::norm, &tensor![INF, 1.0], &[INF]);
    assert_value(&Tensor::norm, &tensor![5e-324, 0.0], &[5e-324]);
    assert_value(&|x| x.layer_norm([2], None, None, 1e-4), &tensor![-1e-300, 1e-300], &[-1e-298, 1e-298]);
    assert_value(&|x| x.avg_pool2d(Pool::new([1, 2])), &tensor![[[1e308, 1.5e308]]], &[1.25e308]);
}

#[test]
fn the_curvature_of_a_norm_is_right_at_extreme_scales() {
    for (dtype, scale) in &EXTREME_SCALES[..] {
        let x = (tensor![3.0, 4.0] * *scale).to_dtype(*dtype);
        let corner = hessian(Tensor::norm).call(&x).slice(s![0, 0]).item::<f64>();
        assert!((corner * scale - 0.128).abs() < 1e-4, "{corner} at the scale {scale}");
    }
}

#[test]
fn equal_elements_have_no_spread_and_slope_zero() {
    for value in [0.0, 0.1, 1.1e200, 1.7e308] {
        let x = Tensor::full([7], value);
        for f in [&(|x: &Tensor| x.std(1)) as Op, &|x| x.var(1)] {
            assert_value(f, &x, &[0.0]);
            assert_slopes(f, &x, &[0.0; 7]);
        }
        assert_value(&|x| x.layer_norm([7], None, None, 1e-5), &x, &[0.0; 7]);
    }
    assert_value(&|x| x.var(1), &tensor![1e9 + 1.0, 1e9 + 2.0, 1e9 + 3.0], &[1.0]);
    assert_slopes(&|x| x.layer_norm([2], None, None, 0.25).at(0), &tensor![3.0, 3.0], &[1.0, -1.0]);
    assert_curvature(|t| (t * tensor![-1.0, 1.0]).var(0), 0.0, 2.0);
}

#[test]
fn every_norm_has_slope_zero_at_zero() {
    for p in [-INF, -1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, INF] {
        assert_value(&|x| x.norm_p(p), &tensor![0.0, 0.0], &[0.0]);
        assert_slopes(&|x| x.norm_p(p), &tensor![0.0, 0.0], &[0.0, 0.0]);
        assert_slopes(&|x| x.norm_p(p), &tensor![0.0, 2.0], &[0.0, f64::from(p > 0.0)]);
    }
    assert_slopes(&|x| x.norm_dim(1), &tensor![[0.0, 0.0], [3.0, 4.0]], &[0.0, 0.0, 0.6, 0.8]);
    assert_curvature(|t| (t * tensor![1.0, 2.0]).norm_squared(), 0.0, 10.0);
    assert_curvature(|t| (t * tensor![1.0, 0.0] + tensor![0.0, 2.0]).norm(), 0.0, 0.5);
}

#[test]
fn too_few_elements_give_nan_and_no_error() {
    let none = Tensor::zeros([0], DType::F64);
    for f in [&Tensor::mean as Op, &|x| x.var(0), &|x| x.std(0)] {
        assert_value(f, &none, &[NAN]);
    }
    assert_value(&|x| x.std(1), &tensor![1.0], &[NAN]);
    assert_value(&|x| x.var(3), &tensor![1.0, 2.0], &[INF]);
    assert_value(&Tensor::norm, &none, &[0.0]);
    assert_value(&|x| x.norm_p(3.0), &none, &[0.0]);
}

#[test]
fn ties_share_equally_wherever_an_extreme_is_taken() {
    assert_slopes(&|x| x.max_pool2d(Pool::new([1, 3])), &tensor![[[2.0, 2.0, 1.0]]], &[0.5, 0.5, 0.0]);
    assert_slopes(&|x| x.norm_p(INF), &tensor![-2.0, 2.0], &[-0.5, 0.5]);
    assert_slopes(&|x| x.clamp(0.0, 1.0), &tensor![0.0, 0.5, 1.0, 2.0], &[0.5, 1.0, 0.5, 0.0]);
    assert_slopes(&Tensor::amin, &tensor![1.0, 1.0, 1.0, 1.0], &[0.25; 4]);
}

#[test]
fn a_guard_is_enough() {
    let f = |x: &Tensor| x.gt(0.0).if_else(x.sqrt(), 0.0).sum();
    assert_eq!(grad(f).call(&tensor![-1.0, 4.0]), tensor![0.0, 0.25]);

    // A product is no guard: 0 · NaN is NaN.
    let g = |x: &Tensor| (x.gt(0.0) * x.sqrt()).sum();
    assert_eq!(grad(g).call(&tensor![-1.0, 4.0]).isnan(), tensor![true, false]);
}

#[test]
fn whatever_masks_a_nan_keeps_it_out_of_the_gradient() {
    let x = tensor![[4.0, -1.0], [4.0, 4.0]];
    let written = |x: &Tensor| {
        let mut y = x.sqrt();
        y.masked_fill_(&x.lt(0.0), 0.0);
        y
    };
    let masking: [Op; 5] = [
        &|x| x.sqrt().tril(0),
        &|x| x.t().sqrt().triu(0),
        &|x| x.sqrt().masked_fill(&x.lt(0.0), 7.0),
        &|x| x.zeros_like().masked_fill(&x.gt(0.0), x.sqrt()),
        &written,
    ];
    for f in masking {
        assert_slopes(f, &x, &[0.25, 0.0, 0.25, 0.25]);
    }
}

#[test]
fn a_mask_reaches_back_through_composed_operations() {
    let x = tensor![[1.0, 2.0], [NAN, 0.0]];
    let row_wise: [Op; 9] = [
        &|x| x.norm_dim(1),
        &|x| x.norm_p_dim(3.0, 1),
        &|x| x.mean_dim(1),
        &|x| x.std_dim(1, 1),
        &|x| x.var_dim(1, 1),
        &|x| x.logsumexp_dim(1),
        &|x| x.softmax(1).select(1, 0),
        &|x| x.layer_norm([2], None, None, 1.0).select(1, 0),
        &|x| x.gelu().sum_dim(1),
    ];
    for f in row_wise {
        let first = grad(|x: &Tensor| f(x).sum()).call(&x.narrow(0, 0, 1)).to_vec::<f64>();
        assert_slopes(&|x| tensor![true, false].if_else(f(x), 0.0), &x, &[first[0], first[1], 0.0, 0.0]);
    }
}

#[test]
fn long_f32_reductions_do_not_stall() {
    let tenths = Tensor::full([1 << 21, 2], 0.1_f32) * tensor![1.0_f32, 1.0];
    let signs = Tensor::arange(0..1 << 21).remainder(2).unsqueeze(1) * 2 - 1;
    let count = f64::from(1 << 21);
    let cases = [
        (tenths.mean_dim(0), 0.1),
        (tenths.norm_dim(0), 0.1 * count.sqrt()),
        ((&tenths * signs).std_dim(0, 0), 0.1),
        (tenths.cumsum(0).at(-1), 0.1 * count),
        (tenths.t().matmul(&tenths).at(0), 0.01 * count),
    ];
    for (result, expected) in cases {
        assert!((result.at(0).item::<f64>() / expected - 1.0).abs() < 1e-5, "{result} is not {expected}");
    }
}

#[test]
fn an_empty_batch_passes_through_every_family() {
    let weight = Tensor::ones([1, 1, 2, 2], DType::F64);
    let operations: [Op; 14] = [
        &|x| x.softmax(0),
        &|x| x.logsumexp(),
        &|x| x.std(1),
        &|x| x.norm_p(3.0),
        &|x| x.sort(0, false).0,
        &|x| x.flatten(0, 1).roll(1, 0).diff(0),
        &|x| x.pad([1, 1], 0.0).repeat([2, 1]),
        &|x| einsum("ij,jk,kk->i", &[x, x, x]),
        &|x| x.unsqueeze(0).conv2d(&weight, None, Conv::default()),
        &|x| x.inv().det(),
        &|x| x.svd().0,
        &|x| x.pinv(),
        &|x| x.matrix_exp(),
        &|x| x.cross_entropy(&tensor![0, 1, 2]),
    ];
    let empty = Tensor::zeros([0, 3, 3], DType::F64);
    for f in operations {
        assert_eq!(vmap(f).call(&empty).shape()[1..], *f(&Tensor::eye(3, DType::F64)).shape());
        assert_eq!(vmap(grad(|x: &Tensor| f(x).sum())).call(&empty).shape(), [0, 3, 3]);
    }
}

#[test]
fn no_step_of_a_guarded_formula_alarms_a_nan_check() {
    let (zeros, masked) = (tensor![0.0, 0.0], tensor![-INF, 0.0]);
    let cases: [(Op, &Tensor); 9] = [
        (&Tensor::norm, &zeros),
        (&|x| x.norm_p(3.0), &zeros),
        (&|x| x.norm_p(0.5), &zeros),
        (&|x| x.std(1), &zeros),
        (&|x| (x - INF).logsumexp(), &zeros),
        (&|x| x.softmax(0), &masked),
        (&Tensor::silu, &masked),
        (&|x| x.interp(&zeros, &zeros), &masked),
        (&|x| x.exp().diag().eigh().1, &masked),
    ];
    for (f, x) in cases {
        let total = |x: &Tensor| f(x).sum();
        assert_eq!(with_mode(NanCheck, || grad(total).call(x)), grad(total).call(x));
    }
}

/// Eager and compiled, every entry is within a relative `tolerance`.
#[track_caller]
pub fn assert_gives(f: impl Fn(&Tensor) -> Tensor, x: &Tensor, expected: &[f64], tolerance: f64) {
    let close = |(a, e): (&f64, &f64)| a == e || (e.is_finite() && (a - e).abs() <= tolerance * e.abs());
    for actual in [f(x), jit(&f).call(x)] {
        let actual = actual.to_dtype(DType::F64).to_vec::<f64>();
        let is_right = actual.len() == expected.len() && actual.iter().zip(expected).all(close);
        assert!(is_right, "{actual:?} is not {expected:?}");
    }
}

#[test]
fn the_slope_of_a_complex_tanh_vanishes_far_from_the_imaginary_axis() {
    // 1 / cosh² z is about 4 exp(-2 |Re z|), which underflows.
    let slope = |z: &Tensor| jvp(Tensor::tanh, z, &z.ones_like()).1.abs();
    assert_gives(slope, &tensor![c32(60.0, 0.5), c32(-60.0, 0.5)], &[0.0; 2], 0.0);
    assert_gives(|z| grad(|z: &Tensor| z.tanh().real()).call(z).abs(), &Tensor::scalar(c64(400.0, 0.5)), &[0.0], 0.0);
    assert_gives(slope, &tensor![c64(200.0, 0.5), c64(-200.0, 0.5)], &[4.0 * (-400_f64).exp(); 2], 1e-12);

    let kin = |z: &Tensor| jvp(|z: &Tensor| z.tan() + z.atan() + z.atanh() + z.sigmoid(), z, &z.ones_like()).1.abs();
    assert_gives(kin, &tensor![c64(1e200, 1e200), c64(-1e200, -1e200)], &[0.0; 2], 0.0);
}

#[test]
fn the_curvature_of_a_squared_magnitude_at_zero_is_right_or_loud() {
    let smooth: [fn(&Tensor) -> Tensor; 3] =
        [|x| x.abs().square().sum(), |x| (x.abs() * x.abs()).sum(), |x| -2.0 * x.abs().cos().sum()];
    for f in smooth {
        let zero = Tensor::scalar(0.0);
        let curvatures = [grad(grad(f)).call(&zero), jit(hessian(f)).call(&zero), laplacian(f).call(&zero)];
        assert!(curvatures.iter().all(|found| found.item::<f64>().is_nan()), "{curvatures:?}");
        assert_gives(|x| grad(f).call(x), &zero, &[0.0], 0.0);
    }
    // The NaN stays in its own entry, and out of the norms that are smooth there.
    let x = tensor![0.0, 2.0];
    assert_gives(|x| hessian(smooth[0]).call(x).flatten(0, 1).narrow(0, 1, 3), &x, &[0.0, 0.0, 2.0], 0.0);
    for p in [3.0, 4.0] {
        assert_gives(|x| hessian(|x: &Tensor| x.norm_p(p)).call(x).at(0), &x, &[0.0; 2], 0.0);
    }
}

#[test]
fn interpolation_at_a_knot_gives_its_value_whatever_the_next_knot_holds() {
    // The line passes through its knots. This is a table of logarithms with one zero among them.
    let (knots, values) = (tensor![0.0, 1.0, 2.0, 3.0], tensor![5.0, 7.0, -INF, 4.0]);
    let line = |x: &Tensor| x.interp(&knots, &values);
    assert_gives(line, &tensor![1.0, 1.5, 3.0], &[7.0, -INF, 4.0], 0.0);
    assert_gives(|x| grad(|x: &Tensor| line(x).sum()).call(x), &tensor![0.5, 1.0, 3.0], &[2.0, -INF, INF], 0.0);

    let at_knot = |values: &Tensor| Tensor::scalar(1.0).interp(&knots, values);
    assert_gives(at_knot, &tensor![5.0, 7.0, NAN, 4.0], &[7.0], 0.0);
    assert_gives(|values| grad(at_knot).call(values), &values, &[0.0, 1.0, 0.0, 0.0], 0.0);
}

#[test]
fn interpolation_between_equal_values_gives_that_value() {
    // The line is level.
    for value in [0.9, f64::MAX, INF] {
        let line = |x: &Tensor| x.interp(&tensor![0.0, 1.0], &tensor![value, value]);
        assert_gives(line, &Tensor::linspace(0.0, 1.0, 11), &[value; 11], 0.0);
    }
}

#[test]
fn interpolation_takes_a_table_that_descends_and_none_without_order() {
    let (x, values) = (tensor![0.0, 1.5, 2.75, 4.0], tensor![30.0, 20.0, 10.0]);
    assert_gives(|knots| x.interp(knots, &values), &tensor![3.0, 2.0, 1.0], &[10.0, 15.0, 27.5, 30.0], 0.0);
    let is_nan = |knots: &Tensor| vmap(|knots: &Tensor| x.interp(knots, &values).isnan().all()).call(knots);
    assert_gives(is_nan, &tensor![[1.0, 3.0, 2.0], [1.0, NAN, 3.0], [1.0, 2.0, 3.0]], &[1.0, 1.0, 0.0], 0.0);
}

#[test]
fn the_value_of_a_hidden_key_stays_out_of_attention() {
    // The two keys that are seen have equal scores, so the result is the mean of their values.
    let (query, keys, seen) = (tensor![[1.0]], tensor![[0.0], [0.0], [1.0]], tensor![true, true, false]);
    let attend = |query: &Tensor, values: &Tensor| {
        query.scaled_dot_product_attention(&keys, values, Attention::default().mask(&seen))
    };
    let values = tensor![[2.0], [4.0], [NAN]];
    assert_gives(|values| attend(&query, values), &values, &[3.0], 1e-12);
    let slopes = grad(|query: &Tensor, values: &Tensor| attend(query, values).sum()).wrt(All);
    assert_gives(|values| slopes.call(&query, values).ravel(), &values, &[0.0, 0.5, 0.5, 0.0], 1e-12);
    assert_gives(|values| jvp(|query: &Tensor| attend(query, values), &query, &query).1, &values, &[0.0], 0.0);

    // A later query sees what an earlier one does not. The values are shared by a batch.
    let level = Tensor::zeros([2, 3, 1], DType::F64);
    let causal = |values: &Tensor| level.scaled_dot_product_attention(&level, values, Attention::default().causal());
    assert_gives(causal, &tensor![[2.0], [4.0], [INF]], &[2.0, 3.0, INF, 2.0, 3.0, INF], 1e-12);
}

#[test]
fn the_spread_of_no_elements_is_nan_along_a_dynamic_size_too() {
    let reductions: [fn(&Tensor) -> Tensor; 11] = [
        |x| x.var(0),
        |x| x.std(1),
        |x| x.mean(),
        |x| x.cov(0),
        |x| x.norm(),
        |x| x.norm_p(3.0),
        |x| x.norm_p(-1.0),
        |x| x.logsumexp(),
        |x| x.softmax(0),
        |x| x.log_softmax(0),
        |x| x.unsqueeze(0).expand((2, x.size(0))).var_dim(1, 1),
    ];
    for f in reductions {
        let graph = trace(f).dynamic(0, 0, "n").call(&tensor![1.0, 2.0]);
        for x in [Tensor::zeros([0], DType::F64), tensor![-1.0, -2.0, -4.0]] {
            let found = graph.run(std::slice::from_ref(&x)).unwrap().remove(0);
            assert_eq!(format!("{found:.9}"), format!("{:.9}", f(&x)));
        }
    }
    assert!(Tensor::zeros([0], DType::F64).var(0).item::<f64>().is_nan());
}

#[test]
fn work_on_an_absurdly_long_broadcast_is_refused_at_once() {
    let works: [fn(&Tensor) -> Tensor; 8] = [
        |x| x.logcumsumexp(0),
        |x| x.cummax(0).0,
        |x| gradstack::associative_scan(x, |a, b| a + b),
        |x| x.sum(),
        |x| x.dot(x),
        |x| x.softmax(0),
        |x| x.gammainc(1.0),
        |x| grad(Tensor::norm).call(x),
    ];
    let of_huge = |f: fn(&Tensor) -> Tensor| move |x: &Tensor| f(&x.expand([1_usize << 50]));
    let kind = |result: gradstack::Result<Tensor>| result.err().map(|error| error.kind());
    for f in works {
        assert_eq!(kind(catch(|| of_huge(f)(&tensor![0.5]))), Some(ErrorKind::Shape));
    }
    assert_eq!(kind(catch(|| jit(of_huge(works[0])).call(&tensor![0.5]))), Some(ErrorKind::Shape));
}

#[test]
fn the_slope_of_the_variance_of_no_elements_is_nan_along_a_dynamic_size_too() {
    let slope = |x: &Tensor| jvp(|x: &Tensor| x.var(0), x, x).1;
    let (graph, empty) = (trace(slope).dynamic(0, 0, "n").call(&tensor![1.0, 2.0]), Tensor::zeros([0], DType::F64));
    assert!(slope(&empty).item::<f64>().is_nan());
    assert!(graph.run(&[empty]).unwrap()[0].item::<f64>().is_nan());
    assert_eq!(graph.run(&[tensor![1.0, 3.0]]).unwrap(), [Tensor::scalar(2.0)]);
}

#[test]
fn the_logsumexp_of_no_elements_is_a_flat_stretch() {
    let slope = |x: &Tensor| jvp(|x: &Tensor| x.logsumexp().square(), x, x).1;
    let (graph, empty) = (trace(slope).dynamic(0, 0, "n").call(&tensor![1.0, 2.0]), Tensor::zeros([0], DType::F64));
    assert_eq!(slope(&empty), Tensor::scalar(0.0));
    assert_eq!(graph.run(&[empty]).unwrap(), [Tensor::scalar(0.0)]);
}
