//! The data of one leaf, as a collective reads and writes it.

use crate::cpu::Array;
use crate::error::{Result, require};
use crate::ir::{DType, Element, Scalar};
use crate::tensor::Tensor;

/// An operand of a [`Collective`](super::Collective), and room for its result, which starts with arbitrary elements.
pub struct Message {
    operand: Array,
    result: Array,
    is_derivative: bool,
    /// What `clear` or `keep` has put in the place of `result`.
    instead: Option<Array>,
}

impl Message {
    pub(super) fn new(operand: &Tensor, result_shape: &[usize], is_derivative: bool) -> Result<Self> {
        let operand = operand.export()?.row_major()?.into_owned();
        let result = Array::unfilled(operand.dtype(), result_shape)?;
        Ok(Self { operand, result, is_derivative, instead: None })
    }

    /// Compiled code only lends the operand, so no result may share it.
    pub(super) fn into_result(self) -> Result<Tensor> {
        let result = self.instead.unwrap_or(self.result);
        Ok(Tensor::from_array(if result.is_lent() { result.copied()? } else { result }))
    }

    /// The dtype of the operand and of the result.
    pub fn dtype(&self) -> DType {
        self.operand.dtype()
    }

    /// The operand's shape. The batch dimensions of any `vmap` follow the blocks, and lead the rest.
    pub fn shape(&self) -> &[usize] {
        self.operand.shape()
    }

    /// Whether the operand is a tangent or a cotangent. In those, -0 marks an entry that nothing selected, so the sign
    /// of a zero must survive: start a sum from its first term.
    pub fn is_derivative(&self) -> bool {
        self.is_derivative
    }

    /// The elements of the operand and of the result, in row-major order.
    ///
    /// # Panics
    /// Unless `T` is of the message's dtype.
    #[track_caller]
    pub fn slices<T: Element>(&mut self) -> (&[T], &mut [T]) {
        require!(T::DTYPE == self.dtype(), DType, "cannot read a message of {} as {}", self.dtype(), T::DTYPE);
        (self.operand.as_slice(), self.result.as_mut_slice())
    }

    /// This process gets nothing: its result is zeros, whatever is written to it.
    pub fn clear(&mut self) {
        let nothing = if self.is_derivative { Scalar::absent(self.dtype()) } else { Scalar::zero(self.dtype()) };
        self.instead = Some(Array::full(nothing, self.result.shape()));
    }

    /// The result is the operand, whatever is written to it.
    ///
    /// # Panics
    /// If the two differ in shape.
    #[track_caller]
    pub fn keep(&mut self) {
        let (operand, result) = (self.operand.shape(), self.result.shape());
        require!(operand == result, Shape, "cannot keep an operand of shape {operand:?} as a result of {result:?}");
        self.instead = Some(self.operand.clone());
    }
}
