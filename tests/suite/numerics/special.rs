//! Special functions where the conformance corpus does not reach: across their seams, at high orders, at extreme
//! shapes, and on each back end.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use gradstack::random::Key;
use gradstack::{Backend, ErrorKind, Graph, prelude::*, taylor};

use crate::common::assert_raises;

const INFINITY: f64 = f64::INFINITY;

type Elementwise<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// Within a relative `tolerance`, with NaN and infinities in the same places.
#[track_caller]
fn assert_near(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(found.shape(), expected.shape());
    for (at, (a, b)) in found.to_vec::<f64>().into_iter().zip(expected.to_vec::<f64>()).enumerate() {
        let agree = a == b || (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= tolerance * b.abs());
        assert!(agree, "entry {at} is {a:e}, not {b:e}");
    }
}

fn derivative(f: Elementwise, order: usize, x: &Tensor) -> Tensor {
    match order {
        0 => f(x),
        _ => jvp(|x: &Tensor| derivative(f, order - 1, x), x, &x.ones_like()).1,
    }
}

/// Points that are even in their logarithm.
fn spread(from: f64, to: f64) -> Tensor {
    Tensor::linspace(from.ln(), to.ln(), 300).exp()
}

#[test]
fn bessel_functions_have_their_wronskians() {
    let x = spread(1e-8, 600.0);
    assert_near(&(x.i0() * x.modified_bessel_k1() + x.i1() * x.modified_bessel_k0()), &x.reciprocal(), 1e-14);
    assert_near(&(x.bessel_j1() * x.bessel_y0() - x.bessel_j0() * x.bessel_y1()), &(2.0 / PI / &x), 1e-14);
    assert_near(&((-&x).i0e() * x.exp()), &x.i0(), 1e-14);
    assert_near(&((-&x).i1e() * x.exp()), &-x.i1(), 1e-14);
}

/// The terms of a differential equation, differentiated up to three times more, must cancel.
#[track_caller]
fn assert_solves(f: Elementwise, x: &Tensor, coefficients: &dyn Fn(&Tensor) -> [Tensor; 3]) {
    for order in 0..4 {
        let term = |at: usize| derivative(&|x| &coefficients(x)[at] * derivative(f, at, x), order, x);
        let terms = Tensor::stack(&[term(0), term(1), term(2)], 0);
        let worst = (terms.sum_dim(0) / terms.abs().sum_dim(0)).abs().amax().item::<f64>();
        assert!(worst < 1e-10, "{worst:e} at order {order}");
    }
}

#[test]
fn derivatives_of_any_order_solve_their_equations() {
    let x = spread(0.02, 200.0);
    assert_solves(&Tensor::bessel_j0, &x, &|x| [x.clone(), x.ones_like(), x.clone()]);
    assert_solves(&Tensor::bessel_y0, &x, &|x| [x.clone(), x.ones_like(), x.clone()]);
    assert_solves(&Tensor::i0, &-&x, &|x| [-x, x.ones_like(), x.clone()]);
    assert_solves(&Tensor::modified_bessel_k0, &x, &|x| [-x, x.ones_like(), x.clone()]);
    assert_solves(&Tensor::i0e, &x, &|x| [x.ones_like(), 2.0 * x + 1.0, x.clone()]);
    assert_solves(&Tensor::i1e, &-&x, &|x| [-x - 1.0, x - 2.0 * x.square(), x.square()]);
    for x in [spread(0.01, 1e9), -spread(0.01, 20.0)] {
        assert_solves(&Tensor::erfcx, &x, &|x| [x.full_like(-2.0), -2.0 * x, x.ones_like()]);
    }
    let zero = Tensor::scalar(0.0);
    assert_near(&derivative(&Tensor::erfcx, 1, &zero), &Tensor::scalar(-FRAC_2_SQRT_PI), 1e-15);
    let at_zero = |f: Elementwise| Tensor::stack(&[0, 1, 2, 3].map(|order| derivative(f, order, &zero)), 0);
    assert_eq!(at_zero(&Tensor::i1), tensor![0.0, 0.5, 0.0, 0.375]);
    assert_eq!(at_zero(&Tensor::bessel_j1), tensor![0.0, 0.5, 0.0, -0.375]);
    assert_eq!(at_zero(&Tensor::i1e), tensor![0.0, 0.5, 0.0, 1.875]);
}

#[test]
fn inverses_invert() {
    let x = -spread(0.01, 37.4);
    assert_near(&x.ndtr().ndtri(), &x, 1e-13);
    let p = spread(1e-30, 0.49);
    assert_near(&p.logit().sigmoid(), &p, 1e-13);
    let near_half = tensor![1e-15, -1e-9, 1e-5] + 0.5;
    assert_near(&near_half.logit(), &(2.0 * (2.0 * &near_half - 1.0).atanh()), 1e-15);
    // The quantile function q has q'' = q q'².
    let second = |p: &Tensor| p.ndtri() * derivative(&Tensor::ndtri, 1, p).square();
    assert_near(&derivative(&Tensor::ndtri, 5, &p), &derivative(&second, 3, &p), 1e-12);
}

#[test]
fn polygamma_has_its_recurrence_on_both_sides_of_zero() {
    let x = Tensor::arange(-200..200) / 16.0 + 1.0 / 64.0;
    for (order, step) in [(0, 1.0 / &x), (1, -x.pow(-2)), (2, 2.0 * x.pow(-3)), (3, -6.0 * x.pow(-4))] {
        let (here, next) = (x.polygamma(order), (&x + 1.0).polygamma(order));
        assert!(
            (&next - &here - step).abs().le(1e-14 * (here.abs() + next.abs() + 1.0)).all().item::<bool>(),
            "{order}"
        );
    }
    let poles = tensor![0.0, -3.0, INFINITY, -INFINITY];
    // Compiled code has more orders of its own than eager code.
    let (x, orders) = (Tensor::cat(&[x, spread(0.1, 1e6), poles.clone()], 0), [3, 4, 7, 12]);
    let compiled = jit(|x: &Tensor| orders.map(|order| x.polygamma(order))).call(&x);
    compiled.iter().zip(orders).for_each(|(found, order)| assert_near(found, &x.polygamma(order), 1e-13));
    assert_near(&poles.digamma(), &tensor![-INFINITY, f64::NAN, INFINITY, f64::NAN], 0.0);
    assert_near(&poles.polygamma(1), &tensor![INFINITY, INFINITY, 0.0, f64::NAN], 0.0);
    assert_near(&poles.polygamma(2), &tensor![-INFINITY, -INFINITY, 0.0, f64::NAN], 0.0);
    assert_eq!(poles.sinc(), tensor![1.0, 0.0, 0.0, 0.0]);
}

#[test]
fn incomplete_functions_are_right_at_extreme_shapes() {
    // From mpmath: the arguments, the value, and its slope by the first argument.
    let upper_gamma = tensor![
        [1e-14, 0.5, 5.597735947761637e-15, 0.5597735947761667],
        [1e-14, 9.0, 1.244735417800663e-19, 1.2447354178006986e-05],
        [1.0, 2.5, 0.0820849986238988, 0.14750938839438613],
        [3.0, 3.0, 0.42319008112684353, 0.23681823213329278],
        [25.0, 15.0, 0.9888352197284497, 0.0064017705741184535],
        [9900000.0, 9900000.0, 0.49995773594001724, 0.00012679218094430463],
        [10100000.0, 10099000.0, 0.6234535986089834, 0.00011947299119316826],
        [10100000.0, 10200000.0, 3.266098216659385e-216, 3.2211324220596366e-218]
    ];
    let [a, x, value, slope] = [0, 1, 2, 3].map(|column| upper_gamma.select(1, column));
    let found = jvp(|a: &Tensor| a.gammaincc(&x), &a, &a.ones_like());
    assert_near(&found.0, &value, 1e-11);
    assert_near(&found.1, &slope, 1e-9);

    let beta = tensor![
        [3.0, 1e-13, 0.9, 9.975850929940408e-14, -3.0232080281534194e-14],
        [1e-09, 3e-09, 0.4, 0.7499999996959011, -187500000.2280741],
        [2.0, 3.0, 0.25, 0.26171875, -0.22805360232434638],
        [25.0, 2.0, 0.5, 4.023313522338867e-07, -2.639736812579412e-07],
        [2.5, 100000000000.0, 4e-11, 0.8437643724344023, -0.1476568690766999],
        [1000000000.0, 4.0, 0.9999999925494194, 0.061096050878679364, -2.9844421788477467e-10],
        [9000000.0, 30000000.0, 0.2308, 0.6758496636455869, -0.000105105241633321],
        [20000000.0, 60000000.0, 0.2495, 2.5114439523991515e-25, -5.0741480079333275e-28]
    ];
    let [a, b, x, value, slope] = [0, 1, 2, 3, 4].map(|column| beta.select(1, column));
    let found = jvp(|a: &Tensor| a.betainc(&b, &x), &a, &a.ones_like());
    assert_near(&found.0, &value, 1e-10);
    assert_near(&found.1, &slope, 1e-9);

    let huge = tensor![1e30, 1e300];
    assert_near(&huge.gammainc(&huge), &tensor![0.5, 0.5], 1e-15);
    assert_near(&huge.betainc(&huge, 0.5), &tensor![0.5, 0.5], 1e-15);
    assert_near(&tensor![30.0].betainc(&huge, 25.0 / &huge), &tensor![30.0, 30.0].gammainc(25.0), 1e-12);
}

#[test]
fn slopes_at_the_ends_of_the_support_are_the_densities_there() {
    let (a, zero) = (tensor![0.5, 1.0, 2.0, 50.0], Tensor::zeros([4], DType::F64));
    assert_near(&derivative(&|x| a.gammainc(x), 1, &zero).slice(s![1..]), &tensor![1.0, 0.0, 0.0], 1e-15);
    assert_near(&derivative(&|x| a.gammaincc(x), 2, &zero).slice(s![1..]), &tensor![1.0, -1.0, 0.0], 1e-15);
    assert_near(&grad(|x: &Tensor| a.betainc(3.0, x).sum()).call(&zero), &tensor![INFINITY, 3.0, 0.0, 0.0], 1e-14);
    assert_eq!(grad(|a: &Tensor| a.gammainc(0.0).sum()).call(&a), zero);
    assert_eq!(derivative(&|x| x.xlog1py(1.0), 1, &zero), zero.full_like(2_f64.ln()));
}

#[test]
fn a_loaded_graph_can_be_differentiated() {
    let f = |x: &Tensor| x.gammainc(x + 1.0) + x.betainc(2.0, 0.3) + x.erfcx() * x.i1e();
    let x = tensor![0.5, 4.0];
    let loaded = Graph::from_bytes(&trace(f).call(&x).to_bytes().unwrap()).unwrap();
    let run = |x: &Tensor| loaded.run(std::slice::from_ref(x)).unwrap().remove(0);
    assert_near(&derivative(&run, 1, &x), &derivative(&f, 1, &x), 1e-13);
}

#[test]
fn each_back_end_gives_the_bits_of_the_eager_kernels() {
    let functions = |x: &Tensor, y: &Tensor| {
        let vectorised = [x.digamma(), x.polygamma(1), x.polygamma(2), x.sinc(), x.erfcx(), x.ndtri(), x.i1(), x.i0e()];
        [&vectorised[..], &[x.lgamma(), x.modified_bessel_k0(), x.bessel_y0(), x.remainder(y), y.remainder(x)]].concat()
    };
    let rare = tensor![0.0, -0.0, 1.0, -2.0, 1e30, -1e-30, INFINITY, -INFINITY, f64::NAN];
    let x = Tensor::cat(&[3.0 * Key::new(0).normal([200], DType::F64), rare], 0);
    let bits = |key: &Key| key.split(1500);
    for &backend in Backend::available() {
        for dtype in [DType::F64, DType::F32] {
            let (x, y) = (x.to_dtype(dtype), x.roll(13, 0).to_dtype(dtype));
            let compiled = jit(functions).backend(backend).call(&x, &y);
            compiled.iter().zip(functions(&x, &y)).for_each(|(found, expected)| assert_near(found, &expected, 0.0));
        }
        let integers =
            Tensor::cat(&[Key::new(2).integers([99], i64::MIN..i64::MAX), tensor![0, -1, i64::MIN, i64::MAX]], 0);
        let as_floats = |integers: &Tensor| integers.to_dtype(DType::F64);
        assert_eq!(jit(as_floats).backend(backend).call(&integers), as_floats(&integers));
        assert_eq!(jit(bits).backend(backend).call(&Key::new(u64::MAX - 1)), bits(&Key::new(u64::MAX - 1)));
    }
}

#[test]
fn f32_is_within_a_few_places_of_f64() {
    let x = spread(1e-3, 80.0).to_dtype(DType::F32);
    let functions: [Elementwise; 10] = [
        &Tensor::i0,
        &Tensor::i1,
        &Tensor::i0e,
        &Tensor::modified_bessel_k0,
        &Tensor::modified_bessel_k1,
        &Tensor::erfcx,
        &Tensor::digamma,
        &|x| x.polygamma(1),
        &|x| x.polygamma(2),
        &Tensor::sinc,
    ];
    functions.iter().for_each(|f| assert_near(&f(&x), &f(&x.to_dtype(DType::F64)), 2e-6));
    let p = spread(1e-44, 0.999).to_dtype(DType::F32);
    assert_near(&p.ndtri(), &p.to_dtype(DType::F64).ndtri(), 2e-6);
}

#[test]
fn misuse_is_named_at_the_callers_line() {
    let (two, three) = (tensor![1.0, 2.0], tensor![1.0, 2.0, 3.0]);
    assert_raises(ErrorKind::Shape, &["gammainc(f64[2], f64[3])"], || two.gammainc(&three));
    assert_raises(ErrorKind::DType, &["betainc", "f32[1]"], || two.betainc(1.0, tensor![0.5_f32]));
    assert_eq!(tensor![1, 2].betaln(tensor![1.0_f32]).dtype(), DType::F32);
}

#[test]
fn incomplete_functions_are_chances_at_any_scale() {
    let [a, b, x, noise] = Key::new(1).fork().map(|key| key.uniform([600], DType::F64));
    // Exponents up to ±300, most of them small.
    let [a, b, x] = [a, b, x].map(|u| ((2.0 * u - 1.0).pow(5) * 690.0).exp());
    let near_mean = &a * (1.0 + (noise - 0.5) * a.rsqrt().minimum(1.0));
    let chances = jit(|a: &Tensor, b: &Tensor, x: &Tensor| {
        let (fraction, either) = (x / (x + b), a.gammainc(x) + a.gammaincc(x));
        (Tensor::stack(&[a.gammainc(x), a.betainc(b, fraction)], 0), either)
    });
    for x in [x, near_mean] {
        let (chances, either) = chances.call(&a, &b, &x);
        assert!((chances.ge(0.0) & chances.le(1.0)).all().item::<bool>(), "{chances:?}");
        assert_near(&either, &a.ones_like(), 1e-15);
    }
}

#[test]
fn polygamma_keeps_its_digits_where_its_factors_are_out_of_range() {
    // From mpmath.
    let cases = [
        (40, 100000000.0, -2.039788616077414e-274),
        (40, 300000000.0, -1.677779628807005e-293),
        (100, 2000.0, -7.547742835794974e-175),
        (200, 100.0, -9.125424691096223e-28),
        (255, 300.0, 4.210542984549241e-130),
        (12, 3e+26, -7.511050144795e-311),
        (3, 1e-70, 6e+280),
    ];
    for (order, x, expected) in cases {
        let (f, x, expected) = (|x: &Tensor| x.polygamma(order), Tensor::scalar(x), Tensor::scalar(expected));
        assert_near(&f(&x), &expected, 1e-13);
        assert_near(&jit(f).call(&x), &expected, 1e-13);
    }
    let (twelfth, x) = (|x: &Tensor| x.polygamma(12), tensor![5000.0_f32]);
    assert_near(&jit(twelfth).call(&x), &twelfth(&x.to_dtype(DType::F64)), 2e-6);
}

/// The derivative of this order, by Taylor mode.
fn high_derivative(f: Elementwise, order: usize, x: &Tensor) -> Tensor {
    let mut line = vec![Tensor::symbolic_zero(); order];
    line[0] = x.ones_like();
    taylor(f, x, &line).1.remove(order - 1)
}

#[test]
fn high_derivatives_of_an_incomplete_gamma_function_are_right_or_loud() {
    // P(1, x) is 1 - exp(-x).
    let fourteenth = |x: &Tensor| high_derivative(&|x| Tensor::scalar(1.0).gammainc(x), 14, x);
    for found in [fourteenth(&Tensor::scalar(0.1)), jit(fourteenth).call(&Tensor::scalar(0.1))] {
        let found = found.item::<f64>();
        assert!(found.is_nan() || (found / -(-0.1_f64).exp() - 1.0).abs() < 1e-6, "{found}");
    }
}

#[test]
fn incomplete_functions_have_eight_derivatives_and_then_nan() {
    let (a, x) = (tensor![[0.5], [1.0], [7.5]], tensor![0.1, 0.6, 1.9, 2.1, 9.0]);
    let density = |x: &Tensor| x.pow(&a - 1.0) * (-x - a.lgamma()).exp();
    assert_near(&high_derivative(&|x| a.gammainc(x), 8, &x), &high_derivative(&density, 7, &x), 1e-8);
    assert!(high_derivative(&|x| a.gammaincc(x), 9, &x).isnan().all().item::<bool>());
    assert!(high_derivative(&|a| a.gammainc(&x), 9, &a).isnan().all().item::<bool>());

    let (large, x) = (Tensor::scalar(1e6), Tensor::scalar(999_900.0));
    // From mpmath.
    assert_near(&high_derivative(&|x| large.gammainc(x), 5, &x), &Tensor::scalar(1.1684458474993281e-15), 1e-6);
    assert!(high_derivative(&|x| large.gammainc(x), 6, &x).isnan().item::<bool>());

    let x = tensor![0.05, 0.25, 0.45, 0.69];
    let density = |x: &Tensor| x.pow(&a - 1.0) * (1.0 - x).pow(1.5) * (-a.betaln(2.5)).exp();
    assert_near(&high_derivative(&|x| a.betainc(2.5, x), 8, &x), &high_derivative(&density, 7, &x), 1e-8);
    assert!(high_derivative(&|x| a.betainc(2.5, x), 9, &x).isnan().all().item::<bool>());
}
