//! Elementwise primitives.

use super::builder::{Builder, Speculation};
use crate::coverage::Event;
use crate::ir::{Binary, Comparison, DType, Scalar, Unary};
use crate::program::{Access, Elementwise};

/// The exponent, if multiplying is the quicker way to this power.
fn small_exponent(exponent: Scalar) -> Option<u32> {
    (2..=8).find(|&whole| Scalar::I64(whole.into()).cast(exponent.dtype()) == exponent)
}

/// That of a moderate power of two. To multiply by it gives the same bits as to divide, and sooner.
fn exact_reciprocal(divisor: Scalar) -> Option<Scalar> {
    let is_power = |&exponent: &i32| {
        divisor.dtype().is_float() && Scalar::F64(2_f64.powi(exponent)).cast(divisor.dtype()) == divisor
    };
    (1..=32).find(is_power).map(|exponent| Scalar::F64(1.0 / 2_f64.powi(exponent)).cast(divisor.dtype()))
}

impl Builder {
    /// A function of arguments of one shape, unless its eager kernel does better.
    pub fn elementwise(&mut self, function: Elementwise, dtype: DType, args: &[Access]) -> Option<Access> {
        let (x, last) = (&args[0], &args[args.len() - 1]);
        let constant = self.program.scalar(last);
        if let Some(reciprocal) = constant.and_then(exact_reciprocal)
            && let Elementwise::Binary(division @ (Binary::Div | Binary::StrongDiv)) = function
        {
            let times = if division == Binary::Div { Binary::Mul } else { Binary::StrongMul };
            let factor = self.full(reciprocal, &x.shape());
            return self.elementwise(Elementwise::Binary(times), dtype, &[x.clone(), factor]);
        }
        if let Some(unmasked) = self.unmasked(function, dtype, args) {
            return Some(unmasked);
        }
        let is_power = |exponent: f64| dtype.is_float() && constant == Some(Scalar::F64(exponent).cast(dtype));
        let fuses = match (function, dtype) {
            (Elementwise::Unary(Unary::Root), _) => return Some(self.unary(Unary::Sqrt, x)),
            (Elementwise::Unary(Unary::AbsSlope), _) => return Some(self.unary(Unary::Sign, x)),
            (Elementwise::Unary(Unary::Vanish), _) => return Some(self.number(0.0, x)),
            (Elementwise::Binary(Binary::Pow), _) if is_power(0.0) => return Some(self.number(1.0, x)),
            (Elementwise::Binary(Binary::Pow), _) if is_power(-1.0) => {
                let one = self.number(1.0, x);
                return Some(self.binary(Binary::Div, &one, x));
            }
            (Elementwise::Binary(Binary::Pow), _) if is_power(0.5) => return Some(self.half_power(x)),
            (Elementwise::Unary(Unary::Square), _) => return Some(self.binary(Binary::Mul, x, x)),
            (Elementwise::Cast(_), _) => return Some(self.cast(x, dtype)),
            (Elementwise::Binary(Binary::Pow), _) if let Some(exponent) = constant.and_then(small_exponent) => {
                return Some(self.power(x, exponent));
            }
            (Elementwise::Binary(Binary::Remainder), DType::I64) if self.may_divide_by_zero(last) => {
                // Only the eager kernel can raise the error.
                let divisor = (self.speculation >= Speculation::NoErrors).then(|| self.assumed_nonzero(last))?;
                return Some(self.binary(Binary::Remainder, x, &divisor));
            }
            (Elementwise::Binary(Binary::Pow), DType::I64) => x.count() <= self.thresholds.max_called_on_integers,
            _ => true,
        };
        fuses.then(|| self.map(function, dtype, &args.iter().collect::<Vec<_>>()))
    }

    fn may_divide_by_zero(&self, divisor: &Access) -> bool {
        self.program.scalar(divisor).is_none_or(|divisor| divisor == Scalar::I64(0))
    }

    fn assumed_nonzero(&mut self, divisor: &Access) -> Access {
        Event::DivisorAssumed.count();
        let is_nonzero = self.cast(divisor, DType::Bool);
        let checked = self.assume(divisor, &is_nonzero);
        self.pin(&checked);
        checked
    }

    /// It differs from the square root at -0 and -∞.
    fn half_power(&mut self, x: &Access) -> Access {
        let (lowest, magnitude) = (self.number(f64::NEG_INFINITY, x), self.unary(Unary::Abs, x));
        let is_lowest = self.compare(Comparison::Eq, x, &lowest);
        let radicand = self.select(&is_lowest, &magnitude, x);
        let root = self.unary(Unary::Sqrt, &radicand);
        self.unary(Unary::Abs, &root)
    }

    fn power(&mut self, base: &Access, exponent: u32) -> Access {
        if exponent == 1 {
            return base.clone();
        }
        let (a, b) = (self.power(base, exponent / 2), self.power(base, exponent.div_ceil(2)));
        self.binary(Binary::Mul, &a, &b)
    }
}
