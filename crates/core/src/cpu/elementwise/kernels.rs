//! The loop of each elementwise primitive, over adjacent elements.

use std::hint::select_unpredictable;
use std::slice;

use crate::cpu::simd::vectorized;
use crate::ir::{Binary, Comparison, DType, Family, Precision, Primitive, Scalar, Unary};
use crate::math::number::{Number, with_element};
use crate::math::{self, Float, families, is_absent, special, unless_absent};

/// An elementwise primitive for one dtype.
#[derive(Clone, Copy)]
pub struct Kernel {
    body: fn(&Call),
    /// The family and order of a `Primitive::Derivative`.
    member: (Family, u8),
    /// About how many additions an element costs.
    pub cost: usize,
}

const CHEAP: usize = 1;
const POLYNOMIAL: usize = 4;
const LONG_POLYNOMIAL: usize = 10;
const LIBRARY: usize = 40;

/// Only [`Kernel::run`] makes one, so its pointers suit the kernel that gets it.
struct Call {
    len: usize,
    output: *mut u8,
    inputs: [*const u8; 3],
    member: (Family, u8),
}

impl Call {
    /// # Safety
    /// As for [`Kernel::run`], with this type.
    #[inline(always)]
    unsafe fn output<'a, T>(&self) -> &'a mut [T] {
        // SAFETY: the caller vouches for it.
        unsafe { slice::from_raw_parts_mut(self.output.cast(), self.len) }
    }

    /// # Safety
    /// As for `output`.
    #[inline(always)]
    unsafe fn input<'a, T>(&self, at: usize) -> &'a [T] {
        // SAFETY: the caller vouches for it.
        unsafe { slice::from_raw_parts(self.inputs[at].cast(), self.len) }
    }
}

/// A kernel whose loop is vectorised: `simd!(|a: T, b: T| formula)`.
macro_rules! simd {
    (|$($x:ident: $T:ty),*| $formula:expr) => {
        simd!(CHEAP, |$($x: $T),*| $formula)
    };
    ($cost:ident, |$($x:ident: $T:ty),*| $formula:expr) => {
        Kernel::new($cost, |call| vectorized(#[inline(always)] || each!(call, |$($x: $T),*| $formula)))
    };
}

/// A kernel that calls a function for each element.
macro_rules! serial {
    (|$($x:ident: $T:ty),*| $formula:expr) => {
        Kernel::new(LIBRARY, |call| each!(call, |$($x: $T),*| $formula))
    };
}

/// A vectorised kernel that leaves some rare arguments to a function in f64.
macro_rules! with_slow_path {
    (|$($x:ident: $T:ty),*| $formula:expr, $is_rare:expr, $function:path) => {
        Kernel::new(POLYNOMIAL, |call| {
            let has_rare = vectorized(#[inline(always)] || {
                let mut has_rare = false;
                each!(call, |$($x: $T),*| {
                    has_rare |= $is_rare;
                    $formula
                });
                has_rare
            });
            if has_rare {
                each!(call, result, |$($x: $T),*| if $is_rare { *result = $function($($x.cast()),*).cast::<T>() });
            }
        })
    };
}

/// A vectorised loop that pays for a second formula only in a stretch that holds a rare element. Passed as a function,
/// a long formula would not be inlined, and so not vectorised.
macro_rules! by_two_formulas {
    ($results:ident, |$a:ident in $first:ident| $usual:expr, $is_rare:expr, |$b:ident in $second:ident| $rare:expr) => {
        vectorized(
            #[inline(always)]
            || {
                const STRETCH: usize = 64;
                let inputs = $first.chunks(STRETCH).zip($second.chunks(STRETCH));
                for (results, (first, second)) in $results.chunks_mut(STRETCH).zip(inputs) {
                    let mut has_rare = false;
                    for (result, &$a) in results.iter_mut().zip(first) {
                        *result = $usual;
                        has_rare |= $is_rare;
                    }
                    if has_rare {
                        for ((result, &$a), &other) in results.iter_mut().zip(first).zip(second) {
                            let (is_rare, $b) = ($is_rare, other);
                            *result = select_unpredictable(is_rare, $rare, *result);
                        }
                    }
                }
            },
        )
    };
}

macro_rules! each {
    ($call:ident, |$($x:ident: $T:ty),*| $formula:expr) => {
        each!($call, result, |$($x: $T),*| *result = $formula)
    };
    ($call:ident, $result:ident, |$($x:ident: $T:ty),*| $statement:expr) => {{
        let mut inputs = 0..;
        // SAFETY: `Kernel::run` requires arrays of the dtypes for which this kernel was chosen.
        let (output, $($x),*) = unsafe {
            ($call.output(), $($call.input::<$T>(inputs.next().unwrap_or_default())),*)
        };
        for at in 0..$call.len {
            $(let $x = $x[at];)*
            let $result = &mut output[at];
            $statement;
        }
    }};
}

impl Kernel {
    #[inline]
    fn new(cost: usize, body: fn(&Call)) -> Self {
        Self { body, member: (Family::Polygamma, 0), cost }
    }

    /// The kernel of an elementwise primitive whose last operand has this dtype, if the shape rule allows it.
    /// An integer remainder by 0, which is for the caller to refuse, gives 0.
    // Inlined, it would have every kernel compiled again for each caller.
    #[inline(never)]
    pub fn of(primitive: &Primitive, dtype: DType) -> Option<Self> {
        match (primitive, dtype) {
            (&Primitive::Unary(function), DType::F32) => float_unary::<f32>(function),
            (&Primitive::Unary(function), DType::F64) => float_unary::<f64>(function),
            (&Primitive::Unary(function), DType::I64) => integer_unary(function),
            (&Primitive::Unary(Unary::Not), DType::Bool) => Some(simd!(|x: bool| !x)),
            (&Primitive::Binary(function), DType::F32) => float_binary::<f32>(function),
            (&Primitive::Binary(function), DType::F64) => float_binary::<f64>(function),
            (&Primitive::Binary(function), DType::I64) => integer_binary(function),
            (&Primitive::Binary(function), DType::Bool) => logical(function),
            (&Primitive::Derivative(family, order), DType::F32) => Some(derivative::<f32>(family, order)),
            (&Primitive::Derivative(family, order), DType::F64) => Some(derivative::<f64>(family, order)),
            (&Primitive::Compare(comparison), _) => Some(with_element!(dtype, T => compare::<T>(comparison))),
            (Primitive::IsAbsent, DType::F32) => Some(simd!(|t: f32| is_absent(t))),
            (Primitive::IsAbsent, DType::F64) => Some(simd!(|t: f64| is_absent(t))),
            (Primitive::Select, _) => {
                Some(with_element!(dtype, T => simd!(|mask: bool, a: T, b: T| select_unpredictable(mask, a, b))))
            }
            (&Primitive::Cast(to), _) => {
                Some(with_element!(dtype, T => with_element!(to, R => simd!(|x: T| x.cast::<R>()))))
            }
            _ => None,
        }
    }

    /// A quicker kernel for `Pow`, if `exponent` is a common one. It ignores its second input.
    pub(crate) fn power(exponent: Scalar) -> Option<Self> {
        match exponent {
            Scalar::F32(exponent) => common_power::<f32>(exponent.into()),
            Scalar::F64(exponent) => common_power::<f64>(exponent),
            Scalar::Bool(_) | Scalar::I64(_) | Scalar::C64(_) | Scalar::C128(_) => None,
        }
    }

    /// Computes `len` results. Inputs that the primitive does not have are ignored.
    ///
    /// # Safety
    /// Each pointer is to `len` elements of the right dtype, and the output overlaps no input.
    #[inline]
    pub unsafe fn run(&self, len: usize, output: *mut u8, inputs: [*const u8; 3]) {
        (self.body)(&Call { len, output, inputs, member: self.member });
    }
}

fn float_unary<T: Float>(function: Unary) -> Option<Kernel> {
    macro_rules! angle {
        ($name:ident) => {
            with_slow_path!(|x: T| math::$name(x), x.magnitude() > math::largest_angle(x), libm::$name)
        };
    }
    Some(match function {
        Unary::Neg => simd!(|x: T| x.xor(x.lit(-0.0))),
        Unary::Abs => simd!(|x: T| x.magnitude()),
        Unary::Sign | Unary::AbsSlope => simd!(|x: T| (x > T::ZERO).cast::<T>() - (x < T::ZERO).cast::<T>()),
        Unary::Square => simd!(|x: T| x * x),
        Unary::Relu => simd!(|x: T| x.larger(T::ZERO)),
        Unary::Floor => simd!(|x: T| x.floor()),
        Unary::Ceil => simd!(|x: T| x.ceil()),
        Unary::FloorPow2 => simd!(|x: T| x.and(x.lit(f64::INFINITY))),
        Unary::Trunc => simd!(|x: T| x.trunc()),
        Unary::Round => simd!(|x: T| x.round_ties_even()),
        Unary::Sqrt | Unary::Root => simd!(|x: T| x.sqrt()),
        Unary::Vanish => simd!(|x: T| x.lit(0.0)),
        Unary::AsDerivative | Unary::AsValue => simd!(|x: T| x + T::ZERO),
        Unary::Exp => simd!(POLYNOMIAL, |x: T| math::exp(x)),
        Unary::Exp2 => simd!(POLYNOMIAL, |x: T| math::exp2(x)),
        Unary::Expm1 => simd!(POLYNOMIAL, |x: T| math::expm1(x)),
        Unary::Log => simd!(POLYNOMIAL, |x: T| math::log(x)),
        Unary::Log2 => simd!(POLYNOMIAL, |x: T| math::log2(x)),
        Unary::Log10 => simd!(LONG_POLYNOMIAL, |x: T| math::log10(x)),
        Unary::Log1p => simd!(POLYNOMIAL, |x: T| math::log1p(x)),
        Unary::Sin => angle!(sin),
        Unary::Cos => angle!(cos),
        Unary::Tanh => simd!(POLYNOMIAL, |x: T| math::tanh(x)),
        Unary::Erf => simd!(POLYNOMIAL, |x: T| math::erf(x)),
        Unary::Sigmoid => simd!(POLYNOMIAL, |x: T| math::sigmoid(x)),
        Unary::Softplus => simd!(POLYNOMIAL, |x: T| math::softplus(x)),
        Unary::Tan => angle!(tan),
        Unary::Asin => simd!(POLYNOMIAL, |x: T| math::asin(x)),
        Unary::Acos => simd!(POLYNOMIAL, |x: T| math::acos(x)),
        Unary::Atan => simd!(POLYNOMIAL, |x: T| math::atan(x)),
        Unary::Sinh => simd!(POLYNOMIAL, |x: T| math::sinh(x)),
        Unary::Cosh => simd!(POLYNOMIAL, |x: T| math::cosh(x)),
        Unary::Asinh => simd!(POLYNOMIAL, |x: T| math::asinh(x)),
        Unary::Acosh => simd!(POLYNOMIAL, |x: T| math::acosh(x)),
        Unary::Atanh => simd!(POLYNOMIAL, |x: T| math::atanh(x)),
        Unary::Erfc => simd!(LONG_POLYNOMIAL, |x: T| math::erfc(x)),
        Unary::Erfinv => simd!(POLYNOMIAL, |x: T| math::erfinv(x)),
        Unary::Lgamma => match T::DTYPE.precision() {
            Precision::Single => Kernel::new(POLYNOMIAL, single_lgamma),
            Precision::Double => with_slow_path!(|x: T| math::lgamma(x), x < T::ZERO, libm::lgamma),
        },
        Unary::Not => return None,
    })
}

fn float_binary<T: Float>(function: Binary) -> Option<Kernel> {
    Some(match function {
        Binary::Add => simd!(|a: T, b: T| a + b),
        Binary::Sub => simd!(|a: T, b: T| a - b),
        Binary::Mul => simd!(|a: T, b: T| a * b),
        Binary::Div => simd!(|a: T, b: T| a / b),
        Binary::StrongMul => simd!(|t: T, s: T| unless_absent(is_absent(t), t * s)),
        Binary::StrongDiv => simd!(|t: T, s: T| unless_absent(is_absent(t), t / s)),
        Binary::StrongMulBoth => simd!(|t: T, u: T| unless_absent(is_absent(t) | is_absent(u), t * u)),
        Binary::TanhSlope => Kernel::new(CHEAP, tanh_slope::<T>),
        Binary::Maximum => simd!(|a: T, b: T| a.larger(b)),
        Binary::Minimum => simd!(|a: T, b: T| a.smaller(b)),
        Binary::Pow => simd!(LONG_POLYNOMIAL, |a: T, b: T| math::pow(a, b)),
        Binary::Remainder => {
            with_slow_path!(|a: T, b: T| math::remainder(a, b), math::is_hard_remainder(a, b), special::remainder)
        }
        Binary::Atan2 => simd!(POLYNOMIAL, |a: T, b: T| math::atan2(a, b)),
        Binary::Hypot => simd!(POLYNOMIAL, |a: T, b: T| math::hypot(a, b)),
        Binary::LogAddExp => simd!(POLYNOMIAL, |a: T, b: T| math::logaddexp(a, b)),
        Binary::Xlogy => simd!(POLYNOMIAL, |a: T, b: T| math::xlogy(a, b)),
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftRight | Binary::Threefry | Binary::BitAnd => return None,
    })
}

fn tanh_slope<T: Float>(call: &Call) {
    // SAFETY: the kernel is a function from two `T` to `T`.
    let (slopes, ys, xs) = unsafe { (call.output::<T>(), call.input::<T>(0), call.input::<T>(1)) };
    by_two_formulas!(
        slopes,
        |y in ys| y.mul_add(T::ZERO - y, T::ONE),
        math::is_tanh_tail(y),
        |x in xs| math::sech_squared(x)
    );
}

fn single_lgamma(call: &Call) {
    // SAFETY: the kernel is a function from `f32` to `f32`.
    let (ys, xs) = unsafe { (call.output::<f32>(), call.input::<f32>(0)) };
    by_two_formulas!(ys, |x in xs| math::lgamma(x), (f32::MIN..0.0).contains(&x), |x in xs| math::reflected_lgamma(x));
}

/// No step overflows or underflows unless the result does, and the limits are those of `pow`.
fn common_power<T: Float>(exponent: f64) -> Option<Kernel> {
    /// `pow` takes -0 to 0, and -∞ to ∞, before a root.
    #[inline(always)]
    fn radicand<T: Float>(x: T) -> T {
        T::select(x == x.lit(f64::NEG_INFINITY), x.magnitude(), x + T::ZERO)
    }
    Some(match exponent {
        -2.0 => simd!(|x: T| T::ONE / x / x),
        -1.5 => simd!(|x: T| T::ONE / radicand(x).sqrt() / radicand(x)),
        -1.0 => simd!(|x: T| T::ONE / x),
        -0.5 => simd!(|x: T| T::ONE / radicand(x).sqrt()),
        0.5 => simd!(|x: T| radicand(x).sqrt()),
        1.0 => simd!(|x: T| x),
        1.5 => simd!(|x: T| radicand(x).sqrt() * radicand(x)),
        2.0 => simd!(|x: T| x * x),
        3.0 => simd!(|x: T| x * x * x),
        4.0 => simd!(|x: T| (x * x) * (x * x)),
        _ => return None,
    })
}

fn derivative<T: Float>(family: Family, order: u8) -> Kernel {
    macro_rules! kernel {
        ($function:path $(, $first:literal)?) => {
            simd!(LONG_POLYNOMIAL, |x: T| $function($($first,)? x))
        };
    }
    let body: fn(&Call) =
        |call| each!(call, |x: T| families::member(call.member.0, call.member.1, x.cast()).cast::<T>());
    families::vectorised_member!(family, order, kernel).unwrap_or(Kernel {
        body,
        member: (family, order),
        cost: LIBRARY,
    })
}

fn integer_unary(function: Unary) -> Option<Kernel> {
    Some(match function {
        Unary::Neg => simd!(|x: i64| x.wrapping_neg()),
        Unary::Abs => simd!(|x: i64| x.wrapping_abs()),
        Unary::Sign => simd!(|x: i64| x.signum()),
        Unary::Square => simd!(|x: i64| x.wrapping_mul(x)),
        Unary::Relu => simd!(|x: i64| x.max(0)),
        _ => return None,
    })
}

fn integer_binary(function: Binary) -> Option<Kernel> {
    Some(match function {
        Binary::Add => simd!(|a: i64, b: i64| a.wrapping_add(b)),
        Binary::Sub => simd!(|a: i64, b: i64| a.wrapping_sub(b)),
        Binary::Mul => simd!(|a: i64, b: i64| a.wrapping_mul(b)),
        Binary::Maximum => simd!(|a: i64, b: i64| a.max(b)),
        Binary::Minimum => simd!(|a: i64, b: i64| a.min(b)),
        Binary::Pow => serial!(|a: i64, b: i64| math::integer::pow(a, b)),
        Binary::Remainder => Kernel::new(POLYNOMIAL, integer_remainder),
        Binary::BitAnd => simd!(|a: i64, b: i64| a & b),
        Binary::ShiftRight => simd!(|a: i64, b: i64| math::integer::shift_right(a, b)),
        Binary::Threefry => {
            simd!(POLYNOMIAL, |a: i64, b: i64| math::integer::threefry(a, b))
        }
        _ => return None,
    })
}

fn integer_remainder(call: &Call) {
    let has_rare = vectorized(
        #[inline(always)]
        || {
            let mut has_rare = false;
            each!(call, |a: f64, b: f64| {
                has_rare |= math::integer::is_hard_remainder(a, b) | (b.to_bits() == 0);
                math::integer::remainder_in_floats(a, b)
            });
            has_rare
        },
    );
    if has_rare {
        each!(call, |a: i64, b: i64| math::integer::remainder(a, b));
    }
}

fn logical(function: Binary) -> Option<Kernel> {
    Some(match function {
        Binary::And => simd!(|a: bool, b: bool| a & b),
        Binary::Or => simd!(|a: bool, b: bool| a | b),
        Binary::Xor => simd!(|a: bool, b: bool| a ^ b),
        _ => return None,
    })
}

fn compare<T: Number>(comparison: Comparison) -> Kernel {
    match comparison {
        Comparison::Eq => simd!(|a: T, b: T| a == b),
        Comparison::Ne => simd!(|a: T, b: T| a != b),
        Comparison::Lt => simd!(|a: T, b: T| a.lt(&b)),
        Comparison::Le => simd!(|a: T, b: T| a <= b),
    }
}
