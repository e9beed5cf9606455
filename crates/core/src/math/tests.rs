//! The float kernels against `libm` and known values.

use std::f64::consts::{FRAC_PI_2, LN_2, PI};

use super::integer::threefry;
use super::{Float, special};
use crate::cpu::Kernel;
use crate::cpu::simd::on_each_instruction_set;
use crate::ir::{Binary, Primitive, Unary};
use crate::math::number::Number;

type Reference = fn(f64) -> f64;

const REFERENCES: [(Unary, Reference); 25] = [
    (Unary::Exp, libm::exp),
    (Unary::Exp2, libm::exp2),
    (Unary::Expm1, libm::expm1),
    (Unary::Log, libm::log),
    (Unary::Log2, libm::log2),
    (Unary::Log1p, libm::log1p),
    (Unary::Sin, libm::sin),
    (Unary::Cos, libm::cos),
    (Unary::Tanh, libm::tanh),
    (Unary::Erf, libm::erf),
    (Unary::Log10, libm::log10),
    (Unary::Tan, libm::tan),
    (Unary::Asin, libm::asin),
    (Unary::Acos, libm::acos),
    (Unary::Atan, libm::atan),
    (Unary::Sinh, libm::sinh),
    (Unary::Cosh, libm::cosh),
    (Unary::Asinh, libm::asinh),
    (Unary::Acosh, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    (Unary::Atanh, libm::atanh),
    (Unary::Erfc, libm::erfc),
    (Unary::Lgamma, libm::lgamma),
    (Unary::Erfinv, erfinv_by_bisection),
    (Unary::Sigmoid, |x| libm::exp(x.min(0.0)) / (1.0 + libm::exp(-x.abs()))),
    (Unary::Softplus, |x| x.max(0.0) + libm::log1p(libm::exp(-x.abs()))),
];

type BinaryReference = fn(f64, f64) -> f64;

const BINARY_REFERENCES: [(Binary, BinaryReference); 5] = [
    // `libm`'s is hundreds of places off for exponents above 2³¹. The system's may not ignore a signalling NaN.
    (Binary::Pow, |a, b| if a == 1.0 || b == 0.0 { 1.0 } else { a.powf(b) }),
    (Binary::Atan2, libm::atan2),
    (Binary::Hypot, libm::hypot),
    (Binary::Remainder, special::remainder),
    (Binary::Xlogy, |a, b| if a == 0.0 && !b.is_nan() { 0.0 } else { a * libm::log(b) }),
];

fn erfinv_by_bisection(y: f64) -> f64 {
    let size = y.abs();
    if size == 0.0 || size >= 1.0 || y.is_nan() {
        return y / (1.0 - size * size).sqrt();
    }
    let is_short = |x| if size < 0.5 { libm::erf(x) < size } else { libm::erfc(x) > 1.0 - size };
    let bits = (0..63).rev().fold(0, |bits, bit| bits | u64::from(is_short(f64::from_bits(bits | 1 << bit))) << bit);
    f64::from_bits(bits + 1).copysign(y)
}

fn apply<T: Float>(primitive: Primitive, a: &[T], b: &[T]) -> Vec<T> {
    run(Kernel::of(&primitive, T::DTYPE).unwrap(), a, b)
}

fn run<T: Float>(kernel: Kernel, a: &[T], b: &[T]) -> Vec<T> {
    let mut results = a.to_vec();
    let inputs = [a, b, b].map(|input| input.as_ptr().cast());
    // SAFETY: the slices are of the kernel's dtype and, where it reads them, of one length.
    unsafe { kernel.run(a.len(), results.as_mut_ptr().cast(), inputs) };
    results
}

/// Random bits, random numbers at each scale that matters, and the neighbours of special points.
fn arguments<T: Float>(each: i64) -> Vec<T> {
    let bits = |stream, i| threefry(stream, i).cast_unsigned();
    let mut all: Vec<T> = (0..4 * each).map(|i| T::ZERO.with_bits(bits(0, i))).collect();
    for (stream, scale) in (1..).zip([1e-310, 1e-39, 1e-3, 0.5, 1.0, 2.0, 7.0, 40.0, 110.0, 1100.0, 1e5, 1e12]) {
        all.extend((0..each).map(|i| T::ZERO.lit(scale * (bits(stream, i) as f64 / 2_f64.powi(63) - 1.0))));
    }
    let extremes = [f64::MAX, f64::MIN_POSITIVE, f32::MAX.into(), f32::MIN_POSITIVE.into()];
    let points = (extremes.into_iter().flat_map(|x| [x, x.ln(), x.log2()]))
        .chain([0.0, 1.0, 0.5_f64.sqrt(), 2_f64.sqrt(), 1e5, 1e12, f64::INFINITY, f64::NAN])
        .chain((1..400).map(|n| 1.0 - (-0.1 * f64::from(n)).exp()))
        .chain((1..each / 8).flat_map(|n| [FRAC_PI_2, 61.0 * FRAC_PI_2, LN_2 / 2.0].map(|x| n as f64 * x)));
    for point in points.flat_map(|x| [x, -x]).map(|x| T::ZERO.lit(x)) {
        all.extend([point.sub_bits(point.with_bits(1)), point, point.add_bits(point.with_bits(1))]);
    }
    all
}

/// Pairs of one scale and of two, integers on the right, powers all over the range, and every two special values.
fn pairs<T: Float>(xs: &[T]) -> (Vec<T>, Vec<T>) {
    let (lit, random) = (|x| T::ZERO.lit(x), |at: usize| threefry(99, at as i64));
    let range = lit(T::ZERO.by_width(104.0, 745.0));
    let ordinary = xs.iter().enumerate().flat_map(|(at, &x)| {
        let (next, far) = (xs[(at + 1) % xs.len()], xs[random(at).unsigned_abs() as usize % xs.len()]);
        let exponent = range * lit(random(at) as f64 / 2_f64.powi(63) / x.cast::<f64>().abs().ln());
        [(x, next), (x, far), (x, next.trunc()), (x.magnitude(), exponent)]
    });
    let sizes = [0.0, 0.5, 1.0, 2.0, 3.0, 8388609.0, 4503599627370497.0, 1e-45, 5e-324, 3e38, f64::MAX, f64::INFINITY];
    let special = || sizes.into_iter().chain([f64::NAN]).flat_map(|x| [lit(x), lit(-x)]);
    ordinary.chain(special().flat_map(|a| special().map(move |b| (a, b)))).unzip()
}

/// The error in units of the last place of `T`. NaN, infinities and the sign of zero must be exact.
fn ulps<T: Float>(found: T, expected: f64) -> f64 {
    let (rounded, wide) = (found.lit(expected), found.cast::<f64>());
    if !rounded.cast::<f64>().is_finite() || !wide.is_finite() || (expected == 0.0 && wide == 0.0) {
        let is_same = found.into_scalar() == rounded.into_scalar() || (wide.is_nan() && expected.is_nan());
        return if is_same { 0.0 } else { f64::INFINITY };
    }
    let size = rounded.magnitude().at_least(found.with_bits(1));
    (wide - expected).abs() / (size.add_bits(found.with_bits(1)) - size).cast::<f64>()
}

fn check_against_libm<T: Float>() {
    let each = std::env::var("GRADSTACK_ULP_SAMPLES").map_or(4000, |count| count.parse().unwrap());
    let xs = arguments::<T>(each);
    let check_pairs = |name: &str, kernel: Kernel, [a, b]: [&[T]; 2], reference: &dyn Fn(f64, f64) -> f64| {
        let expected: Vec<f64> = a.iter().zip(b).map(|(a, b)| reference(a.cast(), b.cast())).collect();
        on_each_instruction_set(|set| {
            let ys = run(kernel, a, b);
            let errors = (0..a.len()).map(|at| (ulps(ys[at], expected[at]), [a[at], b[at]]));
            let (error, x) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            let report = format!("{} {name}: {error:.2} ULP at {x:?} on {set}", T::DTYPE);
            assert!(error <= 4.0, "{report}");
            println!("{report}");
        });
    };
    let check = |name: &str, kernel, reference: &dyn Fn(f64) -> f64| {
        check_pairs(name, kernel, [&xs, &xs], &|x, _| reference(x));
    };
    for (function, reference) in REFERENCES {
        check(function.name(), Kernel::of(&Primitive::Unary(function), T::DTYPE).unwrap(), &reference);
    }
    let (a, b) = pairs(&xs);
    for (function, reference) in BINARY_REFERENCES {
        check_pairs(function.name(), Kernel::of(&Primitive::Binary(function), T::DTYPE).unwrap(), [&a, &b], &reference);
    }
    for exponent in [-2.0, -1.5, -1.0, -0.5, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0] {
        let kernel = Kernel::power(T::ZERO.lit(exponent).into_scalar()).unwrap();
        check(&format!("pow({exponent})"), kernel, &|x| libm::pow(x, exponent));
    }
}

#[test]
fn f32_functions_are_within_4_ulp() {
    check_against_libm::<f32>();
}

#[test]
fn f64_functions_are_within_4_ulp() {
    check_against_libm::<f64>();
}

/// The arguments are the `f32` nearest to each of the first six roots, and the expected values are mpmath's.
#[test]
fn f32_lgamma_keeps_its_digits_at_its_negative_roots() {
    let cases = [
        (-2.4570248, -1.1287842529645816e-07),
        (-2.7476826, -1.4418167987778365e-07),
        (-3.143581, -1.9605461541614247e-07),
        (-3.9552944, 1.7780596858250852e-06),
        (-4.039362, -3.053971690394376e-06),
        (-4.9915447, 9.666772148365217e-06),
    ];
    for (x, expected) in cases {
        let found = apply::<f32>(Primitive::Unary(Unary::Lgamma), &[x], &[])[0];
        assert!(ulps(found, expected) <= 1.0, "{found} at {x}");
    }
}

#[test]
fn round_values_are_exact() {
    let cases = [
        (Unary::Exp, 0.0, 1.0),
        (Unary::Exp2, 10.0, 1024.0),
        (Unary::Log, 1.0, 0.0),
        (Unary::Log2, 0.125, -3.0),
        (Unary::Cos, 0.0, 1.0),
        (Unary::Sin, FRAC_PI_2, 1.0),
        (Unary::Tanh, f64::INFINITY, 1.0),
        (Unary::Erf, f64::NEG_INFINITY, -1.0),
        (Unary::Sigmoid, 0.0, 0.5),
        (Unary::Log10, 1000.0, 3.0),
        (Unary::Log10, 1e-5, -5.0),
        (Unary::Cosh, 0.0, 1.0),
        (Unary::Erfc, 0.0, 1.0),
        (Unary::Lgamma, 2.0, 0.0),
        (Unary::Atan, 1.0, PI / 4.0),
        (Unary::Asin, 1.0, FRAC_PI_2),
        (Unary::Acos, -1.0, PI),
    ];
    for (function, x, y) in cases {
        assert_eq!(apply(Primitive::Unary(function), &[x], &[]), [y], "{function:?}");
        assert_eq!(apply(Primitive::Unary(function), &[x as f32], &[]), [y as f32], "{function:?}");
    }
}

#[test]
fn powers_that_are_floats_are_exact() {
    fn check<T: Float>() {
        let largest = T::ZERO.by_width(1 << 24, 1 << 53);
        for base in (-300..300_i64).filter(|base| base.abs() > 1) {
            let powers =
                std::iter::successors(Some(1), |power| Some(power * base).filter(|next| next.abs() <= largest));
            let (exponents, expected): (Vec<T>, Vec<T>) =
                (0_i64..).zip(powers).map(|(exponent, power)| (exponent.cast::<T>(), power.cast::<T>())).unzip();
            assert_eq!(apply(Primitive::Binary(Binary::Pow), &vec![base.cast(); expected.len()], &exponents), expected);
        }
    }
    check::<f32>();
    check::<f64>();
}

#[test]
fn logaddexp_takes_infinities_and_wide_gaps() {
    let (inf, logaddexp) = (f64::INFINITY, || Primitive::Binary(Binary::LogAddExp));
    let sums = apply(logaddexp(), &[inf, -inf, -inf, inf, 0.0, 1e300], &[inf, -inf, 3.0, -inf, 0.0, -1e300]);
    assert_eq!(sums, [inf, -inf, 3.0, inf, LN_2, 1e300]);
    assert!(apply(logaddexp(), &[f64::NAN, inf], &[1.0, f64::NAN]).iter().all(|sum| sum.is_nan()));
}

/// The expected values are mpmath's.
#[test]
fn families_of_derivatives_have_known_values() {
    let cases = [
        (special::polygamma(0, 0.3), -3.502524222200133),
        (special::polygamma(0, -2.25), 4.158583564657972),
        (special::polygamma(0, 1000000.0), 13.815510057964191),
        (special::polygamma(1, 0.01), 10001.621213528313),
        (special::polygamma(1, -0.5), 8.934802200544679),
        (special::polygamma(2, -3.7), -68.89345468867354),
        (special::polygamma(3, 40.0), 3.24414001515635e-05),
        (special::polygamma(6, 2.5), -1.318006107550035),
        (special::sinc(0, 0.25), 0.9003163161571061),
        (special::sinc(1, 1e-07), -3.28986813369642e-07),
        (special::sinc(1, 3.0), -0.3333333333333333),
        (special::sinc(2, -0.6), -0.4598972367800819),
        (special::sinc(5, 1.5), 35.02253445948067),
        (special::sinc(5, 1.7), 41.452541556077335),
        (special::sinc(2, 0.0), -PI * PI / 3.0),
    ];
    for (found, expected) in cases {
        approx::assert_relative_eq!(found, expected, epsilon = 0.0, max_relative = 1e-14);
    }
}
