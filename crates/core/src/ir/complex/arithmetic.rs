//! Products and quotients, of values and of derivatives.

use smallvec::smallvec;

use super::decomposition::{Real, Reals};
use crate::ir::primitive::{Binary, Primitive};

#[derive(Clone, Copy)]
pub(super) struct Complex<'a> {
    pub re: Real<'a>,
    pub im: Real<'a>,
}

impl<'a> From<Complex<'a>> for Reals<'a> {
    fn from(z: Complex<'a>) -> Self {
        smallvec![z.re, z.im]
    }
}

impl<'a> Complex<'a> {
    /// The larger magnitude of the two parts.
    pub fn peak(self) -> Real<'a> {
        self.re.abs().max(self.im.abs())
    }

    pub fn is_zero(self) -> Real<'a> {
        self.re.equals(0.0) & self.im.equals(0.0)
    }

    pub fn map(self, function: impl Fn(Real<'a>) -> Real<'a>) -> Self {
        Self { re: function(self.re), im: function(self.im) }
    }
}

/// For any primitive that is linear in each of its two operands.
pub(super) fn product<'a>(primitive: &Primitive, a: Complex<'a>, b: Complex<'a>) -> Complex<'a> {
    let times = |x: Real<'a>, y: Real<'a>| x.writer.apply(primitive.clone(), &[x, y]);
    let is_strong = !primitive.derivative_operands().is_empty();
    // -0 minus -0 is 0, which would not be absent.
    let minus = |x: Real<'a>, y: Real<'a>| if is_strong { x + y.binary(Binary::StrongMul, -1.0) } else { x - y };
    Complex { re: minus(times(a.re, b.re), times(a.im, b.im)), im: times(a.re, b.im) + times(a.im, b.re) }
}

/// a conj(b) / |b|², for `Div` or `StrongDiv`. A power of two first brings the parts of b below ½, so that no step
/// leaves the range unless the result does. Dividing by 0 divides each part by 0, and dividing by ∞ gives 0.
pub(super) fn quotient<'a>(divide: Binary, a: Complex<'a>, b: Complex<'a>) -> Complex<'a> {
    let multiply = if divide == Binary::Div { Binary::Mul } else { Binary::StrongMul };
    let (least, most) = (b.re.writer.float.min_positive(), b.re.writer.float.max_finite());
    let peak = b.peak();
    let scale = peak.max(least).floor_pow2().dividing(0.25);
    let finite_scale = scale.max(0.25 / most);
    let Complex { re, im } = b.map(|part| (part * finite_scale).within(1.0));
    let divisor = re.square() + im.square();
    let is_zero = peak.equals(0.0);
    let conjugate = Complex { re: is_zero.if_else(1.0, re), im: -im };
    // The numerator grows before the product, or shrinks after it.
    let (before, after) = (is_zero.if_else(1.0, scale.max(1.0)), scale.min(1.0));
    let numerator = product(&Primitive::Binary(multiply), a.map(|part| part.binary(multiply, before)), conjugate);
    numerator.map(|part| part.binary(multiply, after).binary(divide, divisor))
}
