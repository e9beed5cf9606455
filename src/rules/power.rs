//! The slopes of aᵇ. At a = 0 their formulas meet 0 · ∞, so limits take their place, and those must have the
//! right derivatives in their turn.

use crate::ir::Element;
use crate::tensor::Tensor;

/// Zeros, which rise infinitely steeply with `x` where `mask` is true. `x` must be 0 there.
pub(super) fn steep_zero(mask: &Tensor, x: &Tensor) -> Tensor {
    mask.if_else(x, 0.0).sqrt()
}

/// b aᵇ⁻¹
pub(super) fn slope_by_base(a: &Tensor, b: &Tensor) -> Tensor {
    let constant_exponent = b.on_host();
    if constant_exponent.is_some_and(|exponent| b.ndim() == 0 && bool::from_scalar(exponent.first())) {
        return b * a.pow(b - 1.0);
    }
    // a⁰ is constant, also at 0.
    let at_zero = a.equal(0.0);
    let slope = b * a.pow((&at_zero & b.equal(0.0)).if_else(0.0, b - 1.0));
    if constant_exponent.is_some() || at_zero.is_known_false() {
        return slope;
    }
    // At a = 0 it jumps up as b passes 0, and down as b passes 1.
    let between_jumps = b * (1.0 - b);
    slope + steep_zero(&(at_zero & between_jumps.equal(0.0)), &between_jumps)
}

/// y ln a
pub(super) fn slope_by_exponent(a: &Tensor, b: &Tensor, y: &Tensor) -> Tensor {
    let b = &b.real();
    // 0ᵇ is constant for b > 0, and is taken to be at b = 0.
    let is_flat = a.equal(0.0) & b.ge(0.0);
    if is_flat.is_known_false() {
        return y * a.log();
    }
    // There the derivatives by a are 0 below order b, and infinite from it on, as they are for this power.
    let alike = a.pow(b.equal(b.floor()).if_else((b - 0.5).abs(), b));
    is_flat.if_else(b.equal(0.0).if_else(&alike, -&alike), y * is_flat.if_else(1.0, a).log())
}
