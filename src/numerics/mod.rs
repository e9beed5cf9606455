//! The methods of `Tensor` that need loops or custom rules.

mod matrix_functions;
pub(crate) mod sequences;
pub(crate) mod special;
