//! Absent entries across a user's rule. Which entry it made from which is unknown, so its results are absent only
//! where all that it was given is.

use crate::ir::{Shape, Size};
use crate::tensor::Tensor;

/// Whether a rule had nothing: a scalar, or a flag for each example if a derivative is batched.
pub(super) struct Idle(Tensor);

impl Idle {
    /// `is_batched` tells which of the derivatives that the rule is `given` are.
    pub fn of(given: &[Option<Tensor>], is_batched: impl Fn(usize) -> bool) -> Self {
        let each = given.iter().enumerate().filter_map(|(at, t)| {
            let t = t.as_ref()?;
            Some(t.is_absent().all_dim((usize::from(is_batched(at))..t.ndim()).collect::<Vec<_>>()))
        });
        Self(each.reduce(|all, one| all & one).unwrap_or_else(|| Tensor::scalar(true)))
    }

    /// A result of the rule, absent where that had nothing. A linear rule then gives 0 or NaN; any other number
    /// is meant, and stays.
    pub fn erase(&self, result: Tensor) -> Tensor {
        if self.0.is_known_false() {
            return result;
        }
        let mut column = Shape::from_slice(self.0.sizes());
        column.resize(result.ndim(), Size::ONE);
        let is_void = self.0.reshape(column) & !result.detach().abs().gt(0.0);
        result.except_where(&is_void)
    }
}

/// Runs a rule on the derivatives of one call.
pub(super) fn through_rule(
    given: Vec<Option<Tensor>>,
    rule: impl FnOnce(Vec<Option<Tensor>>) -> Vec<Option<Tensor>>,
) -> Vec<Option<Tensor>> {
    let idle = Idle::of(&given, |_| false);
    rule(given).into_iter().map(|result| result.map(|result| idle.erase(result))).collect()
}
