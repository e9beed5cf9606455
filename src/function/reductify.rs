//! Bringing a gradient that was computed under `vmap` to its input's batch dimension and shape.

use crate::error::{Result, catch, ensure};
use crate::ir::{Shape, Size, View};
use crate::tensor::Tensor;

/// Brings `grad`, batched along `grad_dim`, to the batching of an input batched along `input_dim`.
///
/// A generated `vmap` rule does this to every gradient and tangent. There are three cases:
///
/// 1. `grad` is the symbolic zero, and stays so.
/// 2. The input is shared (`input_dim` is `None`): `grad` is summed over its batch, if it has one.
/// 3. Otherwise each example of `grad`, or each of `batch_size` repeats of it, is summed down to
///    `example_shape` if that is given, and the examples are stacked along `input_dim`.
///
/// ```
/// use gradstack::{prelude::*, reductify};
///
/// let grad = tensor![[1.0, 2.0], [3.0, 4.0]];
/// assert_eq!(reductify(&grad, Some(0), None, 2, None)?, tensor![4.0, 6.0]);
/// assert_eq!(reductify(&grad, Some(0), Some(0), 2, Some(&[]))?, tensor![3.0, 7.0]);
/// # Ok::<(), gradstack::Error>(())
/// ```
///
/// # Errors
/// If a dimension is out of range, or an example is not a broadcast of `example_shape`.
#[track_caller]
pub fn reductify(
    grad: &Tensor,
    grad_dim: Option<usize>,
    input_dim: Option<usize>,
    batch_size: usize,
    example_shape: Option<&[usize]>,
) -> Result<Tensor> {
    let _site = crate::error::Site::here().enter();
    let (batch_size, example_shape) =
        (Size::new(batch_size)?, example_shape.map(crate::ops::resolve_shape).transpose()?);
    catch(|| reduce_to_input(grad, grad_dim, input_dim, batch_size, example_shape.as_deref())).flatten()
}

pub(super) fn reduce_to_input(
    grad: &Tensor,
    grad_dim: Option<usize>,
    input_dim: Option<usize>,
    batch_size: Size,
    example_shape: Option<&[Size]>,
) -> Result<Tensor> {
    let (mut examples, input_dim) = match (grad_dim, input_dim) {
        _ if grad.is_symbolic_zero() => return Ok(grad.clone()),
        (None, None) => return Ok(grad.clone()),
        (Some(dim), None) => return Ok(grad.sum_dim(dim)),
        (None, Some(input_dim)) => (grad.clone().into_batch(false, batch_size), input_dim),
        (Some(dim), Some(input_dim)) => (grad.movedim(dim, 0), input_dim),
    };
    if let Some(target) = example_shape {
        let (&size, example) = examples.sizes().split_first().expect("there is a batch dimension");
        let is_broadcast = View::Expand(example.into()).shape(target).is_ok();
        ensure!(is_broadcast, Shape, "reductify: an example's gradient {example:?} is not a broadcast of {target:?}");
        let surplus = vec![Size::ONE; example.len() - target.len()];
        let [padded, reduced]: [Shape; 2] = [&surplus[..], &[]].map(|ones| [&[size], ones, target].concat().into());
        examples = examples.sum_to_size(padded).reshape(reduced);
    }
    Ok(examples.movedim(0, input_dim))
}
