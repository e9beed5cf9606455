//! Elementary and special functions.

pub(crate) mod integer;
pub(crate) mod special;

use super::number::Number;

/// `f32` or `f64`.
pub(crate) trait Float: Number + num_traits::Float {
    fn round_to_even(self) -> Self;
}

impl Float for f32 {
    #[inline(always)]
    fn round_to_even(self) -> Self {
        self.round_ties_even()
    }
}

impl Float for f64 {
    #[inline(always)]
    fn round_to_even(self) -> Self {
        self.round_ties_even()
    }
}
