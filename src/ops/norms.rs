//! Vector norms. No step overflows or underflows where the result fits.

use super::Axes;
use super::reductions::reductions;
use crate::error::require;
use crate::ir::Reduction::{Max, Min, Sum};
use crate::ir::{DType, Dims, Element, Precision, Primitive, Scalar, Unary};
use crate::tensor::{Tensor, bind, composite};

reductions! {
    /// The Euclidean norm of all elements, even where their squares overflow or underflow. The slope at 0
    /// is 0, and higher derivatives there are NaN. It takes floats and complex numbers.
    norm, norm_dim: [[3.0, 4.0], [0.0, 12.0]] => "13.00000", "[5.00000, 12.00000]", Tensor::length;

    /// The sum of |x|² over all elements. Unlike the square of [`norm`](Self::norm), it has a
    /// curvature at 0. A mask is an error.
    norm_squared, norm_squared_dim: [[1, 2], [3, 4]] => "30", "[5, 25]",
        Tensor::sum_of_squares;
}

/// Whether a sum of squares is so far from both ends of the dtype's range that the powers of it in the
/// derivatives of its root are too.
pub(super) fn is_moderate(dtype: DType) -> impl Fn(f64) -> bool {
    let limit = match dtype.precision() {
        Precision::Single => 1e10,
        Precision::Double => 1e60,
    };
    move |value| (1.0 / limit..limit).contains(&value)
}

/// The root of a sum of squares whose largest term is about `peak`². `squares` sums them after multiplying by a factor.
fn rescaled_root(peak: Tensor, squares: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    let scale = peak.equal(0.0).if_else(1.0, peak).nearby_power_of_two();
    bind(Primitive::Unary(Unary::Root), [squares(&(1.0 / &scale))]) * scale
}

impl Tensor {
    /// (Σ |x|ᵖ)^(1/p) over all elements. `p` may be ∞ (the largest magnitude), -∞ (the smallest) or 0 (the
    /// count of what is not 0). The slope is 0 at an element that is 0, and where the norm is 0.
    ///
    /// # Panics
    /// Unless the dtype is a float or complex; if `p` is NaN; if `p` is infinite and there are no elements.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![3.0, -4.0].norm_p(1.0).item::<f64>(), 7.0);
    /// ```
    #[track_caller]
    pub fn norm_p(&self, p: f64) -> Self {
        self.reduction("norm_p", .., |x, dims| x.p_length(p, dims))
    }

    /// [`norm_p`](Self::norm_p) over `dims` only. A dimension that is out of range or repeated is an error too.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[3.0, -4.0], [1.0, 0.0]].norm_p_dim(f64::INFINITY, 1), tensor![4.0, 1.0]);
    /// ```
    #[track_caller]
    pub fn norm_p_dim(&self, p: f64, dims: impl Axes) -> Self {
        self.reduction("norm_p_dim", dims, |x, dims| x.p_length(p, dims))
    }

    fn sum_of_squares(&self, dims: &[usize]) -> Self {
        composite([self], Dims::from(dims), |[x], dims| match x.dtype().is_complex() {
            true => (x.real().square() + x.imag().square()).reduced(Sum, dims),
            false => x.square().reduced(Sum, dims),
        })
    }

    /// The Euclidean norm over `dims`, which stay with size 1.
    pub(super) fn length(&self, dims: &[usize]) -> Self {
        if !self.dtype().is_complex() {
            self.require_float();
        }
        self.root_of(dims, |x| x.sum_of_squares(dims))
    }

    /// The root of `squares(self)`, a weighted sum of squares over `dims`, even where that sum is out of range.
    pub(super) fn root_of(&self, dims: &[usize], squares: impl Fn(&Self) -> Self) -> Self {
        match self.shortcut(|| squares(self), is_moderate(self.dtype())) {
            Some(total) => total.sqrt(),
            None if self.dtype().is_complex() => {
                rescaled_root(self.largest_part().peak(dims), |factor| squares(&self.map_parts(|part| part * factor)))
            }
            None => rescaled_root(self.peak(dims), |factor| squares(&(self * factor))),
        }
    }

    /// The Euclidean norm of the elements of all these tensors, which have one dtype.
    pub(crate) fn norm_of_all(tensors: &[Self]) -> Self {
        let parts: Vec<Self> = match tensors[0].dtype().is_complex() {
            true => tensors.iter().flat_map(Self::to_parts).collect(),
            false => tensors.into(),
        };
        if let Some(total) =
            parts[0].shortcut(|| parts.iter().map(Self::norm_squared).sum(), is_moderate(parts[0].dtype()))
        {
            return total.sqrt();
        }
        let peaks = parts.iter().map(|x| x.peak(&Vec::from_iter(0..x.ndim())).reshape([0_usize; 0]));
        let peak = peaks.reduce(|a, b| a.maximum(b)).expect("there is a tensor");
        rescaled_root(peak, |factor| parts.iter().map(|x| (x * factor).norm_squared()).sum())
    }

    fn p_length(&self, p: f64, dims: &[usize]) -> Self {
        if p == 2.0 {
            return self.length(dims);
        }
        composite([self], (Scalar::F64(p), Dims::from(dims)), |[x], (p, dims)| {
            if x.dtype().is_complex() { x.abs() } else { x.clone() }.root_of_powers(f64::from_scalar(*p), dims)
        })
    }

    fn root_of_powers(&self, p: f64, dims: &[usize]) -> Self {
        self.require_float();
        require!(!p.is_nan(), Value, "p cannot be NaN");
        let extreme = if p > 0.0 { Max } else { Min };
        match p {
            0.0 => self.not_equal(0.0).cast_like(self).reduced(Sum, dims),
            1.0 => self.abs().reduced(Sum, dims),
            f64::INFINITY | f64::NEG_INFINITY => self.abs().reduced(extreme, dims),
            _ if self.count_along(dims) == 0 => self.reduced(Sum, dims) + 0.0_f64.powf(1.0 / p),
            _ => {
                let (least, most) = (self.dtype().min_positive() * self.dtype().epsilon(), self.dtype().max_finite());
                let dominant = self.detach().abs().extreme_or(extreme, dims, if p > 0.0 { 0.0 } else { f64::INFINITY });
                let scale = dominant.clamp(least, most);
                // The power smooths the kink at an element that is 0, so `abs` would make a needless NaN there.
                let ratios = if p > 0.0 && p % 2.0 == 0.0 { self / &scale } else { self * self.sign() / &scale };
                let powers = if p < 1.0 { ratios.pow_unless(&self.equal(0.0), p) } else { ratios.pow(p) };
                let is_zero = dominant.equal(0.0);
                let norm = powers.reduced(Sum, dims).pow_unless(&is_zero, 1.0 / p) * scale;
                // At the origin it has the kink of the Euclidean norm.
                if p < 1.0 || is_zero.is_known_false() { norm } else { is_zero.if_else(self.length(dims), norm) }
            }
        }
    }

    /// The power, but a level 0 where `is_zero`. The infinite slope there is never formed.
    fn pow_unless(&self, is_zero: &Self, exponent: f64) -> Self {
        is_zero.if_else(0.0, is_zero.if_else(1.0, self).pow(exponent))
    }

    /// The largest magnitude over `dims`, as a constant. It is 0 for no elements.
    pub(crate) fn peak(&self, dims: &[usize]) -> Self {
        self.detach().abs().extreme_or(Max, dims, 0.0)
    }

    /// A divisor that brings this magnitude near 1 and rounds nothing. It keeps clear of both ends of the
    /// dtype's range, to leave room for the cotangent that it multiplies.
    pub(crate) fn nearby_power_of_two(&self) -> Self {
        let limit = match self.dtype().precision() {
            Precision::Single => 110,
            Precision::Double => 900,
        };
        bind(Primitive::Unary(Unary::FloorPow2), [self.clone()]).clamp(2_f64.powi(-limit), 2_f64.powi(limit))
    }
}
