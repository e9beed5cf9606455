//! Composed operations at extreme scales and sizes.

use std::f64::consts::SQRT_2;

use gradstack::modes::{NanCheck, with_mode};
use gradstack::num_complex::{c32, c64};
use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{ErrorKind, Pool};

use crate::common::{assert_curvature, assert_gives, assert_relative, assert_slopes, assert_value};

const INF: f64 = f64::INFINITY;
type Op<'a> = &'a dyn Fn(&Tensor) -> Tensor;

#[test]
fn the_slope_of_tanh_keeps_its_digits_in_the_tails() {
    // 1 / cosh² 25
    let (x, expected) = (tensor![25.0, -25.0], [7.714999391855671e-22; 2]);
    assert_relative(&vmap(grad(Tensor::tanh)).call(&x), &expected, 1e-9);
    assert_relative(&jvp(Tensor::tanh, &x, &x.ones_like()).1, &expected, 1e-9);
}

#[test]
fn the_derivatives_of_tanh_keep_their_digits_everywhere() {
    for (dtype, reach, tolerance) in [(DType::F64, 300.0, 1e-11), (DType::F32, 40.0, 1e-4)] {
        let x = (Tensor::linspace(-1.0, 1.0, 1000).pow(3) * reach).to_dtype(dtype);
        let slope = x.to_dtype(DType::F64).cosh().pow(-2);
        let curvature = -2.0 * x.to_dtype(DType::F64).tanh() * &slope;
        assert_relative(&vmap(grad(Tensor::tanh)).call(&x), &slope.to_vec(), tolerance);
        assert_relative(&jit(vmap(jacfwd(Tensor::tanh))).call(&x), &slope.to_vec(), tolerance);
        assert_relative(&vmap(hessian(Tensor::tanh)).call(&x), &curvature.to_vec(), tolerance);
    }
}

#[test]
fn no_intermediate_overflows_when_the_result_fits() {
    for scale in [1e20_f32, 1e-30] {
        let (direction, length) = grad_and_value(Tensor::norm).call(&tensor![3.0 * scale, 4.0 * scale]);
        assert!((length.item::<f32>() / scale - 5.0).abs() < 1e-5);
        assert!((direction.at(0).item::<f32>() - 0.6).abs() < 1e-6);
    }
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
        assert!(matches!(kind(catch(|| of_huge(f)(&tensor![0.5]))), Some(ErrorKind::Shape | ErrorKind::Memory)));
    }
    assert_eq!(kind(catch(|| jit(of_huge(works[0])).call(&tensor![0.5]))), Some(ErrorKind::Shape));
}

#[test]
fn integer_division_and_bits_are_exact_over_the_whole_range() {
    let drawn = Key::new(1).integers([12], i64::MIN / 2..i64::MAX / 2).to_vec::<i64>();
    let shrunk = drawn.iter().zip((0..).step_by(5)).map(|(number, places)| number >> places | 1);
    let numbers: Vec<_> =
        [i64::MIN, i64::MIN + 1, i64::MAX, i64::MAX - 1, -1, 1, 2, -3].into_iter().chain(shrunk).collect();
    let all = Tensor::from_vec(numbers.clone(), [numbers.len()]).unwrap();
    let table = |f: fn(i64, i64) -> i64| -> Vec<_> {
        numbers.iter().flat_map(|&a| numbers.iter().map(move |&b| f(a, b))).collect()
    };
    let floor = |a: i64, b: i64| (i128::from(a) * i128::from(b.signum())).div_euclid(i128::from(b).abs()) as i64;
    let expected = [table(floor), table(|a, b| a & b), table(|a, b| a | b), table(|a, b| a ^ b)];
    let f = |a: &Tensor, b: &Tensor| [a.floor_divide(b), a.bitwise_and(b), a.bitwise_or(b), a.bitwise_xor(b)];
    for found in [f(&all.unsqueeze(1), &all), jit(f).call(&all.unsqueeze(1), &all)] {
        assert_eq!(found.map(|x| x.to_vec::<i64>()), expected);
    }
}
