//! Products of floats. Where a partial product leaves the dtype's range, it may meet a factor 0 or ∞ and give NaN,
//! though that factor alone decides the result.

use super::array::Array;
use super::step::apply;
use super::survey;
use crate::error::Result;
use crate::ir::{Binary, Comparison, Primitive, Scalar, Unary};

/// `multiply(x)`, a product or running product, with NaN only for a factor NaN, or for both 0 and ∞.
pub(super) fn without_needless_nan(x: &Array, multiply: impl Fn(&Array) -> Result<Array>) -> Result<Array> {
    let product = multiply(x)?;
    if !survey::has_nan(&product) {
        return Ok(product);
    }
    let number = |value: f64| Array::scalar(Scalar::F64(value).cast(x.dtype()));
    let magnitude = |x: &Array| apply(&Primitive::Unary(Unary::Abs), [x.clone()]);
    let is_finite = apply(&Primitive::Compare(Comparison::Lt), [magnitude(x)?, number(f64::INFINITY)])?;
    let signs = apply(&Primitive::Select, [is_finite, apply(&Primitive::Unary(Unary::Sign), [x.clone()])?, x.clone()])?;
    // This is ±1 if all factors are ordinary, and otherwise the result.
    let decided = multiply(&signs)?;
    let is_decided = apply(&Primitive::Compare(Comparison::Ne), [magnitude(&decided)?, number(1.0)])?;
    let is_nan = apply(&Primitive::Compare(Comparison::Ne), [product.clone(), product.clone()])?;
    apply(&Primitive::Select, [apply(&Primitive::Binary(Binary::And), [is_nan, is_decided])?, decided, product])
}
